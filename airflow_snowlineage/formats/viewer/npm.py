"""Fetch files from pinned npm packages, without Node.

The build loads this file by its path, before anything is installed, so it imports nothing but
the standard library.
"""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
import tarfile
import urllib.request
from collections.abc import Iterable, Mapping
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

PUBLIC_REGISTRY = "https://registry.npmjs.org/"
VENDOR = Path(__file__).parent / "vendor"

_TIMEOUT_SECONDS = 30
_MAX_BYTES = 100 * 2**20


class FetchError(OSError):
    """A package could not be had, or was not what its hash promised."""


class Package(NamedTuple):
    name: str
    version: str
    integrity: str
    """As ``npm view NAME@VERSION dist.integrity`` prints it."""
    files: tuple[str, ...]
    """The paths to keep. Each lands in the package's folder under its last part."""

    @property
    def stem(self) -> str:
        return f"{self.name.rpartition('/')[2]}-{self.version}"


DAGRE = Package(
    "@dagrejs/dagre",
    "3.1.5",
    "sha512-KPbJ8C3/hnevW2itK2B9+xXd8lL6Z6zYqQiMWQ1syhSPSpjP//JOAGPz+jK2aJpfdc6JFAF8gAXIZEohacVJrw==",
    ("dist/dagre.min.js", "LICENSE"),
)
MERMAID = Package(
    "mermaid",
    "13.0.0",
    "sha512-0Uk8PJOpT+swi1Pl+tuja0rpeBFNpC8KXNQwFqyBvggxR3ywmM6fA4JJDSJCTjFvPHSjlly7dsuedjHZR4GGIQ==",
    ("dist/mermaid.min.js", "LICENSE", "THIRD_PARTY_NOTICES"),
)
PINNED = (DAGRE, MERMAID)


def fetch(package: Package, root: Path = VENDOR) -> Path:
    """Put the package's files in a folder of its own under ``root``, unless they are there."""
    folder = root / package.stem
    if is_fetched(package, root):
        return folder
    archive = _download(package)
    digest = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
    if digest != package.integrity:
        raise FetchError(f"{package.stem} does not match its pinned hash, so it was not used.")
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for path in package.files:
            member = tar.extractfile(f"package/{path}")
            assert member is not None, f"{path} is not a file"
            # Renamed into place, so that a file that is there is whole.
            partial = folder / f".{os.getpid()}.partial"
            partial.write_bytes(member.read())
            partial.replace(folder / Path(path).name)
    return folder


def fetch_all(packages: Iterable[Package] = PINNED, root: Path = VENDOR) -> list[str]:
    """Fetch what can be fetched, and say what went wrong with the rest."""
    problems = []
    for package in packages:
        try:
            fetch(package, root)
        except OSError as error:
            problems.append(str(error))
    return problems


def is_fetched(package: Package, root: Path = VENDOR) -> bool:
    return all((root / package.stem / Path(path).name).is_file() for path in package.files)


def _download(package: Package) -> bytes:
    config = _read_config()
    scope = package.name.partition("/")[0]
    registry = config.get(f"{scope}:registry") or config.get("registry") or PUBLIC_REGISTRY
    try:
        parts = urlsplit(registry.rstrip("/") + "/")
        login, _, host = parts.netloc.rpartition("@")
        url = f"{parts.scheme}://{host}{parts.path}{package.name}/-/{package.stem}.tgz"
        request = urllib.request.Request(url)
        if authorization := _authorization(config, f"//{host}{parts.path}", login):
            # Registries redirect to storage elsewhere, which must not see the credentials.
            request.add_unredirected_header("Authorization", authorization)
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return bytes(response.read(_MAX_BYTES))
    except (OSError, ValueError, HTTPException) as error:
        shown = re.sub(r"[^/]*@", "", registry)
        raise FetchError(f"Could not fetch {package.stem} from {shown}: {error}") from error


def _authorization(config: Mapping[str, str], registry: str, login: str) -> str | None:
    if login:
        return "Basic " + base64.b64encode(unquote(login).encode()).decode()
    if token := config.get(f"{registry}:_authToken"):
        return f"Bearer {token}"
    if encoded := config.get(f"{registry}:_auth"):
        return f"Basic {encoded}"
    return None


def _read_config() -> dict[str, str]:
    """npm's settings. The environment outranks the project's file, the user's and the global."""
    environment = {
        name.lower().removeprefix("npm_config_"): value
        for name, value in os.environ.items()
        if name.lower().startswith("npm_config_") and value
    }
    files = (
        environment.get("globalconfig", "/usr/etc/npmrc"),
        environment.get("userconfig", "~/.npmrc"),
        ".npmrc",
    )
    config = {}
    for file in files:
        try:
            lines = Path(file).expanduser().read_text(errors="replace").splitlines()
        except (OSError, RuntimeError):
            continue
        for line in lines:
            name, equals, value = line.strip().partition("=")
            if equals and not name.startswith(("#", ";")):
                config[name.strip()] = os.path.expandvars(value.strip().strip("\"'"))
    return config | environment
