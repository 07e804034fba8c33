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
    with running.harmless():
        from airflow_snowlineage.capture.tags import key_of, token_of, with_token

        token = token_of(key_of(ti))
        tag = with_token(str(tag), token)
        if running.is_in_its_own_process(ti):
            task = running.begin(ti)
            task.recorder().miss(_TOO_LONG, carries_token=token in tag)
            if task.is_followed:  # Templates are also rendered for tasks that will not run.
                task.announce()
    return tag
