"""A simulated Snowflake account on loopback. It proves plumbing, not Snowflake's behaviour."""

from airflow_snowlineage.sandbox.handle import LoggedQuery, Sandbox, SandboxError

__all__ = ["LoggedQuery", "Sandbox", "SandboxError"]
