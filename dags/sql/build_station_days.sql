-- The temporary table is folded away: lineage runs from the view straight to the mart.
CREATE TEMPORARY TABLE bikes.staging.daily_totals AS
SELECT station_id, ride_date, COUNT(ride_id) AS rides, SUM(fare) AS revenue
FROM bikes.staging.priced_rides
GROUP BY station_id, ride_date;

CREATE OR REPLACE TABLE bikes.marts.station_days AS
SELECT t.ride_date, s.name AS station, s.district, t.rides, t.revenue
FROM bikes.staging.daily_totals AS t
JOIN bikes.marts.stations AS s ON s.station_id = t.station_id;
