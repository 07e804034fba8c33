"""Run inside a deployment that uses FAB: register the DAGs, and add users with per-DAG rules."""

import sys

from airflow.cli.cli_parser import get_parser
from airflow.providers.fab.auth_manager.cli_commands.utils import get_application_builder

BROWSING = ["Website", "Plugins", "DAG Runs", "Task Instances"]
DAGS_BY_USER = {
    "analyst": ["orders", "reports"],
    "auditor": ["orders", "reports", "payroll", "names"],
}

reserialize = get_parser().parse_args(["dags", "reserialize"])
reserialize.func(reserialize)

with get_application_builder() as builder:
    security = builder.sm
    security.sync_roles()
    roles = {"admin": security.find_role("Admin")}
    for user, dag_ids in DAGS_BY_USER.items():
        roles[user] = security.add_role(user)
        for resource in BROWSING + [f"DAG:{dag_id}" for dag_id in dag_ids]:
            permission = security.create_permission("can_read", resource)
            security.add_permission_to_role(roles[user], permission)
    for user, role in roles.items():
        assert security.add_user(user, user, user, f"{user}@example.invalid", role, sys.argv[1])
