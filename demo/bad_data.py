"""A wrong exchange rate spreads over two DAGs, and ``snowlineage rerun`` fixes it."""

from __future__ import annotations

from airflow_snowlineage.rerun.client import TOKEN_VARIABLE
from airflow_snowlineage.sandbox import Sandbox
from demo.local_airflow import LocalAirflow

DAGS = ("fx_rates", "fx_prices")
"""In the order that the data goes."""


def plant(sandbox: Sandbox) -> None:
    sandbox.execute(
        "CREATE DATABASE fx",
        "CREATE SCHEMA fx.raw",
        "CREATE SCHEMA fx.marts",
        "CREATE TABLE fx.raw.rates (currency STRING, per_euro NUMBER(8, 2))",
        "INSERT INTO fx.raw.rates VALUES ('usd', 110)",
    )


def fix(sandbox: Sandbox, airflow: LocalAirflow) -> None:
    print(f"\nA misplaced point in FX.RAW.RATES made a day pass cost {_price(sandbox)} dollars.")
    sandbox.execute("UPDATE fx.raw.rates SET per_euro = 1.10")
    command = (
        "snowlineage",
        "rerun",
        "fx.raw.rates",
        "--since",
        "1h",
        "--url",
        airflow.url,
        "--yes",
    )
    print(f"With the rate fixed:\n\n$ {' '.join(command)}", flush=True)
    done = airflow.run(*command, env={TOKEN_VARIABLE: airflow.token})
    print(f"{done.stdout}{done.stderr}\nA day pass now costs {_price(sandbox)} dollars.\n")


def _price(sandbox: Sandbox) -> str:
    [(price,)] = sandbox.execute("SELECT day_pass FROM fx.marts.prices")
    return f"{price:,.2f}"
