"""``scripts/marquez``: getting the jar, from a repository in a folder, and cleaning up."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from demo.marquez import SCRIPT, running_marquez
from tests.support import needs
from tests.support.marquez import needs_marquez

CONTENT = b"not really a jar"


@pytest.fixture
def published(tmp_path):
    jar = tmp_path / "repository/io/github/marquezproject/marquez-api/0.50.0/marquez-api-0.50.0.jar"
    jar.parent.mkdir(parents=True)
    jar.write_bytes(CONTENT)
    jar.with_suffix(".jar.sha1").write_text(hashlib.sha1(CONTENT).hexdigest())
    return jar


@pytest.fixture
def script(tmp_path):
    """Runs a copy, so that it has a cache of its own."""
    (tmp_path / "scripts").mkdir()
    copy = shutil.copy(SCRIPT, tmp_path / "scripts")

    def run(*arguments, **env):
        repository = (tmp_path / "repository").as_uri()
        env = {"PATH": os.environ["PATH"], "MAVEN_REPOSITORY": repository, **env}
        command = [sys.executable, copy, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return run


def test_a_download_is_checked_and_kept(script, published):
    first = script("--check")
    published.unlink()
    second = script("--check", MARQUEZ_SHA256=hashlib.sha256(CONTENT).hexdigest())

    assert Path(first.stdout.strip()).read_bytes() == CONTENT
    assert "the repository's own SHA-1 only" in first.stderr
    assert (second.returncode, second.stdout, second.stderr) == (0, first.stdout, "")


def test_a_jar_that_fails_its_checksum_is_neither_kept_nor_run(script, published, tmp_path):
    pinned = script(MARQUEZ_SHA256="0" * 64)
    given = script(MARQUEZ_SHA256="0" * 64, MARQUEZ_JAR=str(published))
    published.write_bytes(b"damaged")

    for result in (pinned, given, script()):
        assert result.returncode == 2
        assert "It was not run" in result.stderr
    assert not (tmp_path / ".cache").exists()


def test_no_jar_is_told_apart_from_other_faults(script):
    absent, mistyped = script(), script(MARQUEZ_JAR="/no/such.jar")

    assert (absent.returncode, mistyped.returncode) == (3, 2)
    assert "Set MARQUEZ_JAR" in absent.stderr
    assert "/no/such.jar, which is not a file" in mistyped.stderr


@pytest.mark.slow
def test_a_server_that_cannot_start_says_why_and_leaves_nothing(script, published):
    needs.java()
    needs.postgres_bin()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o755)  # As root, PostgreSQL runs as another user.
        result = script("--port", "0", TMPDIR=scratch)

        assert (result.returncode, result.stdout) == (2, "")
        assert "corrupt jarfile" in result.stderr or "Java 17" in result.stderr
        assert not any(Path(scratch).iterdir())
        commands = (process.info["cmdline"] for process in psutil.process_iter(["cmdline"]))
        assert not any(scratch in " ".join(command or ()) for command in commands)


@pytest.mark.slow
def test_it_listens_on_loopback_alone_and_an_interrupt_leaves_nothing():
    needs_marquez()
    with running_marquez() as marquez:
        family = psutil.Process(marquez.script.pid).children(recursive=True)
        (java,) = (process for process in family if process.name() == "java")
        folder = Path(java.cwd())
        servers = psutil.Process(marquez.script.pid).children()
        addresses = {
            socket.laddr.ip.removeprefix("::ffff:")
            for server in servers
            for socket in server.net_connections()
        }

        marquez.script.send_signal(signal.SIGINT)

        assert marquez.script.wait() == 0
    assert addresses == {"127.0.0.1"}
    assert not any(process.is_running() for process in family)
    assert not folder.exists()
