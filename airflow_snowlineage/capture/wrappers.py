"""The wrappers themselves. They watch, add the tag if asked to, and let every exception through."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from airflow_snowlineage.capture import running
from airflow_snowlineage.capture.running import harmless
from airflow_snowlineage.errors import SetupError

if TYPE_CHECKING:
    from airflow_snowlineage.capture.calls import Call


def watch_connector(module: ModuleType) -> None:
    _wrap(
        module.SnowflakeConnection,
        "cmd_query",
        "ConnectorCall",
        needs={"sql", "statement_params", "describe_only", "_no_results"},
    )


def watch_sql_api(module: ModuleType) -> None:
    hook = module.SnowflakeSqlApiHook
    _wrap(hook, "execute_query", "SqlApiCall", needs={"sql", "query_tag"})
    _wrap(hook, "get_sql_api_query_status", "SqlApiStatusCall", needs={"query_id"})


def _wrap(owner: type, name: str, watcher: str, *, needs: set[str]) -> None:
    method: Callable[..., Any] = getattr(owner, name)
    if getattr(method, "snowlineage_watches", False):
        return
    signature = inspect.signature(method)
    if not needs <= signature.parameters.keys():
        raise SetupError(f"This version of {owner.__name__}.{name} is not one that we can watch.")

    @functools.wraps(method)
    def watched(sender: Any, /, *args: Any, **kwargs: Any) -> Any:
        call: Call | None = None
        with harmless():
            task = running.current()
            if task and task.is_watched and not getattr(sender, "snowlineage_ignore", False):
                from airflow_snowlineage.capture import calls

                arguments = signature.bind(sender, *args, **kwargs)
                call = getattr(calls, watcher).begin(task, sender, arguments.arguments)
                args, kwargs = arguments.args[1:], arguments.kwargs
        if call is None:
            return method(sender, *args, **kwargs)
        try:
            result = method(sender, *args, **kwargs)
        except BaseException as error:
            with harmless():
                call.raised(error)
            raise
        with harmless():
            call.returned(result)
        return result

    watched.snowlineage_watches = True  # type: ignore[attr-defined]
    setattr(owner, name, watched)
