CREATE OR REPLACE TABLE bikes.staging.rides AS
SELECT
    ride_id,
    station_id,
    plan_code,
    started_at::DATE AS ride_date,
    DATEDIFF('minute', started_at, ended_at) AS minutes
FROM bikes.raw.rides
WHERE NOT is_test;

CREATE OR REPLACE VIEW bikes.staging.priced_rides AS
SELECT r.ride_id, r.station_id, r.ride_date, r.minutes * p.cents_per_minute / 100 AS fare
FROM bikes.staging.rides AS r
JOIN bikes.raw.plans AS p ON p.plan_code = r.plan_code;
