"""How a fault ends one of our own tasks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from airflow.sdk.exceptions import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSkipException,
)

from airflow_snowlineage.errors import SetupError, SnowlineageError


@contextmanager
def ending_cleanly(*, never_fail: bool = False) -> Iterator[None]:
    """Spare the retries when they cannot help. With ``never_fail``, skip instead of failing."""
    try:
        yield
    except (AirflowRescheduleException, AirflowSkipException):
        raise
    except Exception as error:
        if never_fail:
            raise AirflowSkipException(f"Skipped instead of failed: {error}") from None
        if isinstance(error, SetupError):
            raise AirflowFailException(str(error)) from None
        raise


def raise_together(faults: Sequence[SnowlineageError]) -> None:
    if faults:
        needs_a_person = all(isinstance(fault, SetupError) for fault in faults)
        raise (SetupError if needs_a_person else SnowlineageError)("\n".join(map(str, faults)))
