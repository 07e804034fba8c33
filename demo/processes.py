"""Start servers on loopback, wait for them, and leave nothing of them behind."""

from __future__ import annotations

import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import psutil

_Result = TypeVar("_Result")


def free_port(preferred: int = 0) -> int:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", preferred))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_for(check: Callable[[], _Result | None], what: str, timeout: float = 600) -> _Result:
    """Call ``check`` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.5)
    return result


class Server:
    """A long-running command, with its output in a file."""

    def __init__(self, command: Sequence[str], *, env: Mapping[str, str], log: Path) -> None:
        self.log = log
        with log.open("ab") as output:
            # A session of its own, so that Ctrl-C reaches us alone and we stop things in order.
            self.process = psutil.Popen(
                command,
                env=env,
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def check_alive(self) -> None:
        if self.process.poll() is not None:
            ending = "\n".join(self.log.read_text(errors="replace").splitlines()[-30:])
            raise ChildProcessError(f"{self.log.stem} stopped. The end of {self.log}:\n{ending}")


def stop(servers: Iterable[Server], grace: float = 5) -> None:
    """End the servers and everything that they started."""
    family = _with_descendants(server.process for server in servers)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    _, alive = psutil.wait_procs(family, timeout=grace)
    stubborn = _with_descendants(alive)
    for process in stubborn:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(stubborn, timeout=2)


def _with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    family = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            family += [*process.children(recursive=True), process]
    return family
