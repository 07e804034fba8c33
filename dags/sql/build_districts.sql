-- Built aside and swapped in: lineage lands on DISTRICTS, the name that people know.
CREATE TABLE IF NOT EXISTS bikes.marts.districts (
    district STRING, revenue NUMBER(12, 2), revenue_per_ride NUMBER(12, 2)
);

CREATE OR REPLACE TABLE bikes.marts.districts_next AS
SELECT district, SUM(revenue) AS revenue, SUM(revenue) / SUM(rides) AS revenue_per_ride
FROM bikes.marts.station_days
GROUP BY district;

ALTER TABLE bikes.marts.districts SWAP WITH bikes.marts.districts_next;
DROP TABLE bikes.marts.districts_next;
