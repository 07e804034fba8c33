"""The smallest example: one INSERT with expressions, that reads through a view."""

from airflow.sdk import DAG

from airflow_snowlineage import SnowflakeLineageOperator, attach_lineage

with DAG("hello_lineage", doc_md=__doc__, tags=["snowlineage"]) as dag:
    create = SnowflakeLineageOperator(
        task_id="create",
        conn_id="snowflake_default",
        sql=[
            "CREATE DATABASE IF NOT EXISTS hello",
            "CREATE SCHEMA IF NOT EXISTS hello.shop",
            """
            CREATE OR REPLACE TABLE hello.shop.orders
                (customer STRING, price NUMBER(10, 2), quantity INT)
            """,
            """
            CREATE OR REPLACE VIEW hello.shop.order_totals AS
            SELECT customer, price * quantity AS total FROM hello.shop.orders
            """,
            """
            CREATE OR REPLACE TABLE hello.shop.invoices
                (billed_to STRING, tax NUMBER(10, 2), gross NUMBER(10, 2))
            """,
        ],
    )
    bill = SnowflakeLineageOperator(
        task_id="bill",
        conn_id="snowflake_default",
        sql="""
            INSERT INTO hello.shop.invoices
            SELECT UPPER(customer), total * 0.2, total * 1.2 FROM hello.shop.order_totals
        """,
    )
    create >> bill

attach_lineage(dag)
