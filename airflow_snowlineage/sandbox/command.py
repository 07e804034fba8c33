"""The command that serves the sandbox."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import logging
import os
import pkgutil
import signal
import sys
import threading
import warnings
from pathlib import Path

from airflow_snowlineage.sandbox.server import Server


def main(service: str = "airflow_snowlineage.sandbox.service:Service") -> None:
    """Serve the class named by ``service`` until a signal ends the process."""
    parser = _parser()
    options = parser.parse_args()
    if importlib.util.find_spec("fakesnow") is None:
        parser.error("the sandbox needs the demo extra. In the checkout: pip install '.[demo]'")
    directory = options.dir.resolve()
    try:
        server = Server(directory, options.port)
    except (OSError, OverflowError) as error:
        parser.error(f"cannot serve from {directory} on port {options.port}: {error}")
    print(
        f"Simulated Snowflake account (not Snowflake) at https://127.0.0.1:{server.port}",
        flush=True,
    )
    if options.exit_with_stdin:
        threading.Thread(target=_exit_with_stdin, daemon=True).start()

    # The engine takes seconds to import. The port is open already, so early clients queue.
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
    with contextlib.suppress(KeyboardInterrupt):
        server.serve(
            pkgutil.resolve_name(service)(directory, options.lag, options.history_lag).respond
        )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m airflow_snowlineage.sandbox",
        description="Serve a simulated Snowflake account on 127.0.0.1. Its data is in memory.",
    )
    add = parser.add_argument
    add("--dir", type=Path, required=True, help="where to write the certificate and staged files")
    add("--port", type=int, default=0, help="default: any free port")
    add("--lag", type=float, default=0, metavar="SECONDS", help="the lag of ACCESS_HISTORY")
    add(
        "--history-lag", type=float, default=0, metavar="SECONDS", help="the lag of the other views"
    )
    add("--exit-with-stdin", action="store_true", help="stop when standard input closes")
    return parser


def _exit_with_stdin() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
