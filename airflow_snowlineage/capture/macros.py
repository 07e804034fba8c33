"""What templates reach as ``macros.snowlineage``."""

from __future__ import annotations

from typing import Any

from airflow_snowlineage.capture import running

_TOO_LONG = "the tag given to the query_tag macro left no room for the token"


def query_tag(ti: Any, tag: str = "") -> str:
    """A QUERY_TAG for work in another process, whose statements then count as this task's.

    :param ti: The task instance.
    :param tag: A tag of your own, JSON or plain, to keep in it.
    """
    with running.suppress_errors():
        from airflow_snowlineage.capture.tags import key_of, tag_for
        from airflow_snowlineage.store.records import token_of

        key = key_of(ti)
        tag = tag_for(key, str(tag), named=running.names_tasks_in_tags())
        if running.is_in_its_own_process(ti):
            task = running.begin(ti)
            task.recorder().note_missing(_TOO_LONG, carries_token=token_of(key) in tag)
            if task.has_listener:  # Templates are also rendered for tasks that will not run.
                task.open_attempt()
    return tag
