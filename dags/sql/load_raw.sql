-- Stands in for the loaders that would fill RAW in a real warehouse.
CREATE DATABASE IF NOT EXISTS bikes;
CREATE SCHEMA IF NOT EXISTS bikes.raw;
CREATE SCHEMA IF NOT EXISTS bikes.staging;
CREATE SCHEMA IF NOT EXISTS bikes.marts;

CREATE OR REPLACE TABLE bikes.raw.rides (
    ride_id INT, station_id INT, plan_code STRING,
    started_at TIMESTAMP_NTZ, ended_at TIMESTAMP_NTZ, is_test BOOLEAN
);
INSERT INTO bikes.raw.rides VALUES
    (1, 10, 'day', '2026-05-01 08:00', '2026-05-01 08:25', FALSE),
    (2, 10, 'year', '2026-05-01 09:10', '2026-05-01 09:22', FALSE),
    (3, 20, 'day', '2026-05-02 17:30', '2026-05-02 18:20', FALSE),
    (4, 20, 'day', '2026-05-02 03:00', '2026-05-02 03:01', TRUE);

CREATE OR REPLACE TABLE bikes.raw.plans (plan_code STRING, cents_per_minute INT);
INSERT INTO bikes.raw.plans VALUES ('day', 15), ('year', 5);

CREATE OR REPLACE TABLE bikes.raw.stations (station_id INT, name STRING, district STRING);
INSERT INTO bikes.raw.stations VALUES (10, 'Old Harbour ', 'north'), (20, 'Mill Lane', 'east');
