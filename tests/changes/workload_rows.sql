-- A few rows for each of the workload's sources, so that a change of values can be seen.
insert into raw.sheets.countries values ('NO', 'Norway', 'EU'), ('US', 'United States', 'NA');
insert into raw.sheets.fx_rates select 'EUR', current_date, 1.25;
insert into raw.sheets."Sales Targets" select 'EU', date_trunc('month', current_date), 900, 'Ann';
insert into raw.shop.customers
select $1, $2, $3, $4, $5, true, '2020-01-01', current_date
from values (1, 'A@x', 'Al', 'Berg', 'NO'), (2, 'B@x', 'Bo', 'Cole', 'US');
insert into raw.shop.orders
select $1, $2, $3, 'EUR', current_date, 499, current_date
from values (1, 2, 'paid'), (2, 1, 'paid'), (3, 1, 'paid'), (4, 2, 'cancelled');
insert into raw.shop.order_items values
(1, 1, 1, 2, 1050, 0), (1, 2, 2, 3, 725, 25), (2, 1, 1, 5, 1050, 0), (3, 1, 2, 1, 725, 0);
insert into raw.shop.products
select $1, $2, $3, $4, $5, current_date
from values (1, 'CUP', 'Cup', 'home', 350), (2, 'PEN', 'Pen', null, 125);
insert into raw.shop.stock_moves select 1, 7, current_date;
insert into raw.billing.payments
select $1, $2, 'card', $3, dateadd(day, $4, current_date)
from values (11, 1, 1500, 0), (12, 2, 60000, -1);
insert into raw.billing.refunds
select $1, 11, $2, 'late', current_date from values (1, 100), (2, 300);
insert into raw.web.events
select $1, 1, $2, parse_json('{"utm": {"source": "ad", "medium": "web"}, "items": [{"qty": 1}]}'),
       $3::timestamp_ntz
from values ('a', 'page_view', '2020-01-01'), ('a', 'page_view', '2020-01-02'),
            ('b', 'checkout', '2020-01-02');
insert into raw.ads.google_spend values ('2020-01-01', 'g', 2500000, 5), ('2020-01-02', 'g', 1000000, 2);
insert into raw.ads.meta_spend values ('2020-01-01', 'm', 3.5, 7);
