"""Fetching the viewer's libraries, and building with and without them."""

import base64
import hashlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from airflow_snowlineage.formats import viewer
from airflow_snowlineage.formats.viewer import npm
from demo.processes import free_port
from tests.support.shared import REPO


def tarball(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


ARCHIVE = tarball({"package/dist/a.js": b"a()", "package/LICENSE": b"MIT", "package/b": b"b"})
INTEGRITY = "sha512-" + base64.b64encode(hashlib.sha512(ARCHIVE).digest()).decode()
PACKAGE = npm.Package("@scope/a", "1.0.0", INTEGRITY, ("dist/a.js", "LICENSE"))


@pytest.fixture
def registry(monkeypatch, tmp_path):
    """A registry on loopback, and no settings of npm but those in ``tmp_path/.npmrc``."""
    for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", os.devnull)
    monkeypatch.setenv("NPM_CONFIG_GLOBALCONFIG", os.devnull)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.path, self.headers["Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(ARCHIVE)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.host = [], f"127.0.0.1:{server.server_port}"
        monkeypatch.setattr(npm, "PUBLIC_REGISTRY", f"http://{server.host}/public/")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_only_the_named_files_are_kept_and_only_fetched_once(registry, tmp_path):
    folder = npm.fetch(PACKAGE, tmp_path)
    assert {path.name: path.read_text() for path in folder.iterdir()} == {
        "a.js": "a()",
        "LICENSE": "MIT",
    }
    npm.fetch(PACKAGE, tmp_path)
    assert registry.asked == [("/public/@scope/a/-/a-1.0.0.tgz", None)]


def test_a_package_that_breaks_its_hash_is_not_used(registry, tmp_path):
    [problem] = npm.fetch_all([PACKAGE._replace(integrity="sha512-other")], tmp_path)
    assert "pinned hash" in problem
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("npmrc", "variable", "folder", "authorization"),
    [
        ("registry = http://HOST/file", "", "file", None),
        ("registry=http://HOST/file", "http://HOST/variable/", "variable", None),
        ("@scope:registry=http://HOST/scoped/", "http://HOST/variable/", "scoped", None),
        ("registry=http://HOST/a\n//HOST/a/:_authToken=${TOKEN}", "", "a", "Bearer t"),
        ("registry=http://HOST/a\n//elsewhere/:_authToken=t", "", "a", None),
        ("", "http://u:p@HOST/a", "a", "Basic dTpw"),
    ],
)
def test_the_configured_registry_is_used(
    registry, tmp_path, monkeypatch, npmrc, variable, folder, authorization
):
    (tmp_path / ".npmrc").write_text(npmrc.replace("HOST", registry.host))
    monkeypatch.setenv("npm_config_registry", variable.replace("HOST", registry.host))
    monkeypatch.setenv("TOKEN", "t")
    npm.fetch(PACKAGE, tmp_path)
    assert registry.asked == [(f"/{folder}/@scope/a/-/a-1.0.0.tgz", authorization)]


def test_a_failure_names_the_registry_but_not_its_password(registry, tmp_path, monkeypatch):
    monkeypatch.setenv("NPM_CONFIG_REGISTRY", f"http://u:hunter2@127.0.0.1:{free_port()}")
    [problem] = npm.fetch_all([PACKAGE], tmp_path)
    assert "127.0.0.1" in problem
    assert "hunter2" not in problem


def test_doctor_can_tell_what_is_missing(monkeypatch, tmp_path):
    assert viewer.missing_libraries() == []
    monkeypatch.setattr(npm, "VENDOR", tmp_path)
    assert viewer.missing_libraries() == [package.stem for package in npm.PINNED]


def build_offline(tmp_path, *options, without=()):
    """Build a copy of the checkout with npm out of reach. Returns the wheel's files and the log."""
    source = tmp_path / "source"
    for folder in ("airflow_snowlineage", "build_support"):
        ignore = shutil.ignore_patterns("__pycache__", *without)
        shutil.copytree(REPO / folder, source / folder, ignore=ignore)
    for name in ("pyproject.toml", "setup.cfg", "MANIFEST.in", "README.md"):
        shutil.copy(REPO / name, source)
    nowhere = {"NPM_CONFIG_USERCONFIG": os.devnull, "no_proxy": "127.0.0.1"}
    nowhere["npm_config_registry"] = nowhere["NPM_CONFIG_REGISTRY"] = (
        f"http://127.0.0.1:{free_port()}"
    )
    command = [sys.executable, "-m", "build", "--no-isolation", *options, "-o", tmp_path, source]
    result = subprocess.run(command, env=os.environ | nowhere, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        return wheel.namelist(), result.stdout + result.stderr


@pytest.mark.slow
def test_the_sdist_carries_the_libraries_and_their_licences_into_the_wheel(tmp_path):
    # With no option, `build` makes the sdist and then the wheel from that alone.
    files, _ = build_offline(tmp_path)
    ours = [*(REPO / "airflow_snowlineage").glob("**/static/*"), *npm.VENDOR.glob("*/*")]
    assert {str(path.relative_to(REPO)) for path in ours} <= set(files)
    assert sum("/vendor/" in name and name.endswith("/LICENSE") for name in files) == 2


@pytest.mark.slow
def test_a_build_that_cannot_reach_npm_succeeds_with_a_warning(tmp_path):
    files, log = build_offline(tmp_path, "--wheel", without=["vendor"])
    assert "airflow_snowlineage/ui/static/tab.js" in files
    assert not [name for name in files if "/vendor/" in name]
    assert "Could not fetch dagre" in log
