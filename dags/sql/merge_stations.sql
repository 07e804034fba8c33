CREATE TABLE IF NOT EXISTS bikes.marts.stations (station_id INT, name STRING, district STRING);

MERGE INTO bikes.marts.stations AS known
USING bikes.raw.stations AS fresh ON known.station_id = fresh.station_id
WHEN MATCHED THEN UPDATE SET name = TRIM(fresh.name), district = UPPER(fresh.district)
WHEN NOT MATCHED THEN INSERT (station_id, name, district)
    VALUES (fresh.station_id, TRIM(fresh.name), UPPER(fresh.district));
