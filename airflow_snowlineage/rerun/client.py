"""The few calls of Airflow's REST API that a rerun makes, as the user."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from datetime import datetime
from threading import Thread
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import requests
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from airflow_snowlineage.errors import InputError, SetupError, SnowlineageError, TransientError
from airflow_snowlineage.rerun.plan import Step

TOKEN_VARIABLE = "AIRFLOW_CLI_TOKEN"
"""The one that airflowctl reads."""

_ENDED = {"success", "failed", "skipped", "upstream_failed", "removed"}
_SECONDS = 60
_TRIES = 4

_Result = TypeVar("_Result")


class RerunStoppedError(SnowlineageError):
    """Something must change before the rerun can go on."""


class Deadline:
    """What is left of ``--timeout``."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def check(self, when: str) -> None:
        if time.monotonic() >= self._end:
            raise RerunStoppedError(f"--timeout ran out {when}.")

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0, min(seconds, self._end - time.monotonic())))

    def wait_for(self, what: str, call: Callable[[], _Result]) -> _Result:
        """Run a call in a thread, since a socket's timeout does not bound a reply that trickles."""
        self.check(f"before {what} was asked")
        result: Future[_Result] = Future()

        def run() -> None:
            try:
                result.set_result(call())
            except BaseException as error:
                result.set_exception(error)

        Thread(target=run, daemon=True).start()
        if not wait([result], self._end - time.monotonic()).done:
            raise RerunStoppedError(f"--timeout ran out while waiting for {what} to answer.")
        return result.result()


class NotInAirflowError(InputError):
    """Airflow has no such DAG, run or task instance."""


class TaskInstance(msgspec.Struct, frozen=True):
    task_id: str
    map_index: int
    state: str | None
    try_number: int
    start_date: datetime | None = None

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


class AirflowClient:
    def __init__(
        self, url: str, token: str, deadline: Deadline, *, latest_version: bool = False
    ) -> None:
        self.url, self.deadline, self._latest_version = _checked(url), deadline, latest_version
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise SetupError(
                f"Set {TOKEN_VARIABLE} to your own token for Airflow. "
                f"Most auth managers give one at POST {self.url}/auth/token."
            )

        def with_token(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {token}"
            return request

        self._http = requests.Session()
        self._http.auth = with_token  # A plain header would give way to ~/.netrc.
        self._assets: dict[str | None, list[Any]] = {}

    def is_paused(self, step: Step) -> bool:
        return bool(self._call("GET", _dag(step))["is_paused"])

    def has_run_ended(self, step: Step) -> bool:
        return self._call("GET", _run(step))["state"] in _ENDED

    def version_to_run(self, step: Step) -> str:
        """Say which version of its DAG a new try runs."""
        version = self._call("GET", _run(step)).get("bundle_version")
        if not version:
            return "its current code, since its bundle has no versions"
        latest = self._call("GET", _dag(step)).get("bundle_version") or version
        if self._latest_version or version == latest:
            return f"its latest version, {latest}"
        return f"version {version}, as it did before. Give --latest-version to run {latest}"

    def other_run_since(self, step: Step, moment: datetime) -> str | None:
        """Return the ID of another run in which the same task has begun since then, if any."""
        filters = {"task_id": step.task_id, "start_date_gte": moment.isoformat()}
        found = self._pages(f"{_dag(step)}/dagRuns/~/taskInstances", "task_instances", **filters)
        try:
            return next((ti["dag_run_id"] for ti in found if ti["dag_run_id"] != step.run_id), None)
        except NotInAirflowError:
            return None

    def task_instance(self, step: Step) -> TaskInstance:
        index = f"/{step.map_index}" if step.map_index >= 0 else ""
        path = f"{_run(step)}/taskInstances/{_quoted(step.task_id)}{index}"
        return msgspec.convert(self._call("GET", path), TaskInstance)

    def clear(self, step: Step, *, dry_run: bool) -> list[TaskInstance]:
        """Clear this one task instance, and nothing up or downstream. Gives what is cleared."""
        body = {
            "dry_run": dry_run,
            "dag_run_id": step.run_id,
            "task_ids": [[step.task_id, step.map_index] if step.map_index >= 0 else step.task_id],
            "only_failed": False,
            "reset_dag_runs": True,
            "prevent_running_task": True,
            "run_on_latest_version": self._latest_version,
        }
        # A clear whose reply was lost may have been done, and must not be done twice.
        call = self._call if dry_run else self._call_once
        cleared = call("POST", f"{_dag(step)}/clearTaskInstances", json=body)
        return msgspec.convert(cleared["task_instances"], list[TaskInstance])

    def assets_of(self, step: Step) -> tuple[str, ...]:
        """Those among its outlets, and those that it has updated through an alias."""
        if step.dag_id not in self._assets:
            self._assets[step.dag_id] = list(self._pages("/assets", "assets", dag_ids=step.dag_id))
        names = {
            asset["name"]
            for asset in self._assets[step.dag_id]
            for task in asset["producing_tasks"]
            if (task["dag_id"], task["task_id"]) == (step.dag_id, step.task_id)
        }
        events = self._pages(
            "/assets/events",
            "asset_events",
            source_dag_id=step.dag_id,
            source_task_id=step.task_id,
            source_run_id=step.run_id,
        )
        return tuple(sorted(names | {event["name"] or event["uri"] for event in events}))

    def _pages(self, path: str, key: str, **filters: object) -> Iterator[Any]:
        offset = 0
        while True:
            page = self._call("GET", path, params={**filters, "offset": offset})
            if offset < page["total_entries"]:
                yield from page[key]
                offset += len(page[key])
            if offset >= page["total_entries"] or not page[key]:
                return

    def _call(self, method: str, path: str, **options: Any) -> Any:
        retrying = Retrying(
            retry=retry_if_exception_type(TransientError),
            stop=stop_after_attempt(_TRIES),
            wait=wait_exponential(multiplier=0.5),
            sleep=self.deadline.sleep,
            reraise=True,
        )
        return retrying(self._call_once, method, path, **options)

    def _call_once(self, method: str, path: str, **options: Any) -> Any:
        try:
            url = f"{self.url}/api/v2{path}"
            options |= {"timeout": _SECONDS, "allow_redirects": False}
            reply = self.deadline.wait_for(
                "Airflow", lambda: self._http.request(method, url, **options)
            )
        except requests.RequestException as error:
            raise TransientError(
                f"Airflow cannot be reached at {self.url} ({type(error).__name__}). Check --url."
            ) from None
        status = reply.status_code
        said = f"{method} {path} gave {status}"
        if status == 429 or status >= 500:
            raise TransientError(f"Airflow is failing: {said}. Read its API server's log.")
        if status in (401, 403):
            raise SetupError(
                f"Airflow refused the token: {said}. Set {TOKEN_VARIABLE} to a fresh one, of a "
                "user who may read these DAGs and their Assets, and clear their tasks."
            )
        try:
            answer = reply.json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise SetupError(
                f"{self.url} does not answer as Airflow's API does: {said}. "
                "Give --url the address of Airflow's home page."
            )
        if status == 404:
            raise NotInAirflowError(f"Airflow has no such thing: {said}.")
        if status != 200:
            raise SetupError(f"Airflow refused: {said}: {str(answer.get('detail'))[:300]}")
        return answer


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_plain = "@" not in parts.netloc and not (parts.query or parts.fragment)
        if parts.scheme in ("http", "https") and parts.hostname and is_plain:
            return url.rstrip("/").removesuffix("/api/v2")
    except ValueError:
        pass
    # The text may hold a password, so it is not repeated.
    raise InputError("Write --url as https://airflow.example.com, with no login and no query.")


def _dag(step: Step) -> str:
    return f"/dags/{_quoted(step.dag_id)}"


def _run(step: Step) -> str:
    return f"{_dag(step)}/dagRuns/{_quoted(step.run_id)}"


def _quoted(part: str | None) -> str:
    return quote(part or "", safe="")
