"""Sends SnowflakeSqlApiHook to the sandbox. Left alone, it ignores `host` and calls Snowflake."""

from importlib.machinery import SourceFileLoader


def redirect(hook_class, assign=setattr):
    """Point the hook at its connection's loopback port. In a test, pass `monkeypatch.setattr`."""

    def account_identifier(hook):
        return f"http://127.0.0.1:{hook._get_conn_params()['port']}/sql-api"

    def get_headers(hook):
        login = hook._get_conn_params()
        return {"Authorization": f"{login['user']}@{login['account']}"}

    assign(hook_class, "account_identifier", property(account_identifier))
    assign(hook_class, "get_headers", get_headers)


def redirect_on_import():
    """Watch the loader itself: an import finder could be skipped by one that is installed later."""
    load = SourceFileLoader.exec_module

    def exec_module(loader, module):
        load(loader, module)
        is_hook = module.__name__.startswith("airflow.providers.snowflake.hooks.")
        if is_hook and (hook_class := vars(module).get("SnowflakeSqlApiHook")):
            redirect(hook_class)

    SourceFileLoader.exec_module = exec_module
