"""Running the script as a task would, under the real capture, and dropping what it made."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from msgspec.structs import asdict
from snowflake.connector import Error

from airflow_snowlineage.capture import patches, running
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.history import faults
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.lineage.model import spell_parts
from airflow_snowlineage.selftest.assumptions import ASSUMPTIONS, OTHER_SCHEMAS, SETUP
from airflow_snowlineage.selftest.model import Assumption, NotTried, Run, Sent, Sql
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import AttemptKey, token_of

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection

DAG_ID = "snowlineage_selftest"
_TIMEOUT_SECONDS = 300
_PATIENCE_SECONDS = 90
_IDENTITY = {
    "CURRENT_ORGANIZATION_NAME": "ORGANIZATION",
    "CURRENT_ACCOUNT_NAME": "ACCOUNT",
    "CURRENT_ACCOUNT": "LOCATOR",
    "CURRENT_USER": "USER",
    "CURRENT_ROLE": "ROLE",
    "CURRENT_WAREHOUSE": "WAREHOUSE",
}


def run_script(
    run: Run, tasks: Account, collector: Account, settings: Settings, save: Callable[[], None]
) -> None:
    """Fill in what ``run`` sent. The caller drops the schemas, however this ends."""
    file = Path(settings.store_path).with_name("rows.csv")
    file.write_text("7,8\n")
    with _session(collector) as reader, _captured(run, settings), _session(tasks) as writer:
        for connection in (reader, writer):
            run.private_names |= _identity(connection)
        path = file.as_posix().replace("'", "''")
        warehouse = spell_parts((writer.warehouse or "NONE",))
        script = _Script(writer, reader, s=run.schema, file=f"'file://{path}'", warehouse=warehouse)
        script.set_up(run, save)
        for assumption in ASSUMPTIONS:
            try:
                run.sent[assumption.name] = script.send_all(assumption)
            except NotTried as why:
                run.refused[assumption.name] = str(why)


def drop_schemas(run: Run, tasks: Account) -> None:
    """Through a new session: the script's may be broken, or still busy."""
    names = [spell_parts((run.database, run.schema + ending)) for ending in ("", *OTHER_SCHEMAS)]
    try:
        with closing(tasks.connect()) as connection, connection.cursor() as cursor:
            for name in names:
                cursor.execute(f"DROP SCHEMA IF EXISTS {name}", timeout=_TIMEOUT_SECONDS)
    except (Error, OSError) as error:
        raise SetupError(
            f"The schemas whose names begin with {names[0]} could not be dropped: "
            f"{_one_line(error)} Run the same command again, or drop them yourself."
        ) from None
    run.is_dropped = True


class _Script:
    def __init__(
        self, writer: SnowflakeConnection, reader: SnowflakeConnection, **names: str
    ) -> None:
        self._writer = writer
        self._reader = reader
        self._names = names

    def set_up(self, run: Run, save: Callable[[], None]) -> None:
        database = spell_parts((run.database,))
        try:
            self._send(
                "ALTER SESSION SET AUTOCOMMIT = TRUE, QUOTED_IDENTIFIERS_IGNORE_CASE = FALSE"
            )
            self._send(f"USE DATABASE {database}")
            run.is_dropped = False
            save()  # So that even after a kill, the next run knows what to drop.
            self._send(f"CREATE SCHEMA {run.schema}")
        except Error as error:
            run.is_dropped |= bool(error.sfqid)  # Snowflake answered, so it made nothing.
            raise SetupError(
                f"No schema could be made in {database}: {_one_line(error)} Give --database one "
                "in which the tasks' role has CREATE SCHEMA."
            ) from None
        try:
            for text in SETUP:
                self._send(text.format(**self._names))
        except Error as error:
            raise SetupError(f"The tasks' connection cannot write: {_one_line(error)}") from None

    def send_all(self, assumption: Assumption) -> list[Sent]:
        try:
            return [self._send_one(sql) for sql in assumption.script]
        except Error as error:
            self._send("ROLLBACK")  # If the session is lost, this ends the script.
            raise NotTried(_one_line(error)) from None

    def _send_one(self, sql: Sql) -> Sent:
        text = sql.text.format(**self._names)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        try:
            while not (sent := self._send(text, sql)):
                if time.monotonic() > deadline:
                    raise NotTried(f"it did not run within {_PATIENCE_SECONDS} s")
                time.sleep(3)
        except Error as error:
            if not (sql.fails and error.sfqid):
                raise
            return Sent(error.sfqid)
        return sent

    def _send(self, text: str, sql: Sql | None = None) -> Sent | None:
        """None if it should be sent again."""
        sql = sql or Sql(text)
        with (self._reader if sql.by_reader else self._writer).cursor() as cursor:
            cursor.execute(  # type: ignore[call-overload]
                text,
                sql.binds or None,
                timeout=_TIMEOUT_SECONDS,
                num_statements=sql.statements if sql.statements > 1 else None,
                _force_qmark_paramstyle=True,
            )
            if sql.until_true and cursor.fetchone() != (True,):
                return None
            answer = tuple(str(row[0]) for row in cursor.fetchall()) if sql.is_question else ()
            # After a request of several statements, the ID is that of the first.
            return Sent(cursor.sfqid or "", cursor.rowcount, answer)


@contextmanager
def _session(account: Account) -> Iterator[SnowflakeConnection]:
    try:
        with closing(account.connect()) as connection:
            yield connection
    except (Error, OSError) as error:
        raise faults.explain(error, account.conn_id) from None


@contextmanager
def _captured(run: Run, settings: Settings) -> Iterator[None]:
    """Make this process a running task, whose statements go to the store in ``settings``."""
    key = AttemptKey(DAG_ID, run.schema, "script")
    run.token = token_of(key)
    patches.install()
    task = running.begin(SimpleNamespace(**asdict(key)))
    task.settings, task.is_forced = settings, True
    try:
        yield
    finally:
        # Capture's last words are about a task's log and the deployment's store.
        logging.disable(logging.WARNING)
        try:
            running.end()
        finally:
            logging.disable(logging.NOTSET)


def _identity(connection: SnowflakeConnection) -> dict[str, str]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT " + ", ".join(f"{function}()" for function in _IDENTITY))
        names = zip(cursor.fetchone() or (), _IDENTITY.values(), strict=True)
    return {name: kind for name, kind in names if name}


def _one_line(error: Exception) -> str:
    message = " ".join(str(getattr(error, "raw_msg", None) or error).split())[:200]
    return message.rstrip(".") + "."
