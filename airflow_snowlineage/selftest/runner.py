"""A selftest from start to end. Its folder holds all that is needed to take it up again."""

from __future__ import annotations

import secrets
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from sqlalchemy import URL

from airflow_snowlineage.errors import InputError, TransientError
from airflow_snowlineage.history import sql
from airflow_snowlineage.history.snowflake import Account, Session
from airflow_snowlineage.selftest.assumptions import ASSUMPTIONS, OUT_OF_REACH
from airflow_snowlineage.selftest.evidence import captured_counts, captured_states, gather
from airflow_snowlineage.selftest.model import Evidence, Result, Run, Verdict, judge
from airflow_snowlineage.selftest.script import drop_schemas, run_script
from airflow_snowlineage.settings import SELFTEST_PREFIX, Settings
from airflow_snowlineage.store.database import Store

_PROGRESS_EVERY = timedelta(minutes=5)


@dataclass(frozen=True)
class Selftest:
    folder: Path
    writer: Account
    """Logs in as the tasks do."""
    reader: Account
    settings: Settings
    tell: Callable[[str], None]

    def saved(self) -> Run | None:
        """The run that was interrupted, if there is one."""
        try:
            return msgspec.json.decode((self.folder / "run.json").read_bytes(), type=Run)
        except FileNotFoundError:
            return None
        except msgspec.MsgspecError:
            raise InputError(
                f"The saved selftest in {self.folder} cannot be read. Delete that folder."
            ) from None

    def discard(self) -> None:
        """Forget the saved run, but not before its schemas are gone."""
        if run := self.saved():
            self._drop(run)
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self, database: str) -> Run:
        """Run the script, and drop its schemas."""
        with Session(self.reader) as session:  # Make nothing if its rows could never be read.
            session.fetch(sql.probe("ACCESS_HISTORY"))
        self.discard()
        self.folder.mkdir(parents=True, mode=0o700)
        schema = SELFTEST_PREFIX + secrets.token_hex(6).upper()
        run = Run(database, schema, datetime.now(UTC))
        self.tell(f"Running the script in {schema}.")
        try:
            with self._store() as store:
                run_script(run, self.writer, self.reader, self._settings(), lambda: self._save(run))
                run.captured = captured_states(store)
                run.replied = captured_counts(store)
            run.ended_at = datetime.now(UTC)
        finally:
            self._drop(run)
            if not run.ended_at:
                shutil.rmtree(self.folder)
        return run

    def wait(self, run: Run) -> tuple[Evidence, list[Result]]:
        """Poll until all evidence has come, or ``max_lag`` has passed since the script."""
        self._drop(run)
        assert run.ended_at
        deadline = run.ended_at + self.settings.max_lag
        with self._store() as store:
            while True:
                is_last = datetime.now(UTC) >= deadline
                try:
                    evidence = gather(run, store, self.reader, self._settings())
                except TransientError as error:
                    if is_last:
                        raise
                    self._sleep(deadline, f"{error}")
                    continue
                self._save(run)
                results = judge_all(evidence)
                awaited = sum(result.may_change for result in results)
                if is_last or not awaited:
                    return evidence, results
                self._sleep(deadline, f"{awaited} of {len(results)} assumptions await their rows.")

    def _sleep(self, deadline: datetime, news: str) -> None:
        """No session is open meanwhile, so the warehouse can suspend."""
        interval = max(self.settings.poll_interval, timedelta(seconds=1))
        until = min(datetime.now(UTC) + interval, deadline)
        while (left := until - datetime.now(UTC)) > timedelta():
            self.tell(
                f"{news} Next poll at {until:%H:%M} UTC, the last by {deadline:%H:%M}. "
                "You can press Ctrl-C, and run the same command later."
            )
            time.sleep(min(left, _PROGRESS_EVERY).total_seconds())

    def _drop(self, run: Run) -> None:
        if not run.is_dropped:
            try:
                drop_schemas(run, self.writer)
                self.tell("Its schemas are dropped.")
            finally:
                self._save(run)

    def _save(self, run: Run) -> None:
        draft = self.folder / "run.json.new"
        draft.write_bytes(msgspec.json.encode(run))
        draft.replace(self.folder / "run.json")

    def _settings(self) -> Settings:
        """None of the user's but the lag, so nothing reaches their store or their transport."""
        own = Settings(store_path=str(self.folder / "store.db"), query_tag=True)
        return replace(own, max_lag=self.settings.max_lag, poll_interval=timedelta())

    def _store(self) -> Store:
        return Store.open(URL.create("sqlite", database=self._settings().store_path))


def judge_all(evidence: Evidence) -> list[Result]:
    return [judge(assumption, evidence) for assumption in ASSUMPTIONS] + [
        Result(name, claim, Verdict.NOT_TRIED, why) for name, (claim, why) in OUT_OF_REACH.items()
    ]
