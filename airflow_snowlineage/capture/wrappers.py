"""The wrappers themselves. They watch, add the tag if asked to, and let every exception through."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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

    def begin(*args: Any, **kwargs: Any) -> tuple[Call | None, tuple[Any, ...], dict[str, Any]]:
        with harmless():
            task = running.current()
            if task and task.is_watched and not getattr(args[0], "snowlineage_ignore", False):
                from airflow_snowlineage.capture import calls

                bound = signature.bind(*args, **kwargs)
                call = getattr(calls, watcher).begin(task, args[0], bound.arguments)
                return call, bound.args, bound.kwargs
        return None, args, kwargs

    def watched(*args: Any, **kwargs: Any) -> Any:
        call, args, kwargs = begin(*args, **kwargs)
        with _noting_errors(call):
            result = method(*args, **kwargs)
        return _noted(call, result)

    async def watched_coroutine(*args: Any, **kwargs: Any) -> Any:
        call, args, kwargs = begin(*args, **kwargs)
        with _noting_errors(call):
            result = await method(*args, **kwargs)
        return _noted(call, result)

    wrapper = watched_coroutine if inspect.iscoroutinefunction(method) else watched
    functools.update_wrapper(wrapper, method)
    vars(wrapper)["snowlineage_watches"] = True
    setattr(owner, name, wrapper)


@contextmanager
def _noting_errors(call: Call | None) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if call is not None:
            with harmless():
                call.raised()
        raise


def _noted(call: Call | None, result: Any) -> Any:
    if call is not None:
        with harmless():
            call.returned(result)
    return result
