"""What templates reach as ``macros.snowlineage``."""

from __future__ import annotations

from typing import Any

from airflow_snowlineage.capture import running


def query_tag(ti: Any, tag: str = "") -> str:
    """A QUERY_TAG for work in another process, whose statements then count as this task's.

    :param ti: The task instance.
    :param tag: A tag of your own, JSON or plain, to keep in it.
    """
    with running.harmless():
        from airflow_snowlineage.capture.tags import with_token

        recorder = running.begin(ti).recorder()
        recorder.is_tagged = True
        recorder.start()
        recorder.add(())
        recorder.yield_to_task()
        return with_token(tag, recorder.token)
    return tag
