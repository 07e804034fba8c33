"""The viewer's files: our own scripts and styles, and the libraries that the build fetched."""

from __future__ import annotations

from pathlib import Path

from airflow_snowlineage.formats.viewer import npm

STATIC = Path(__file__).parent / "static"

FETCH_COMMAND = "python -m airflow_snowlineage.formats.viewer"
MISSING_LIBRARIES_FIX = (
    f"Run `{FETCH_COMMAND}` where the API server is installed, with NPM_CONFIG_REGISTRY set "
    "if you use a mirror, or install a wheel that was built with access to npm."
)


def libraries() -> dict[str, Path]:
    """The script of each third-party library that is installed: ``dagre`` and ``mermaid``."""
    return {
        package.name.rpartition("/")[2]: npm.VENDOR / package.stem / Path(package.files[0]).name
        for package in npm.PINNED
        if npm.is_fetched(package, npm.VENDOR)
    }


def missing_libraries() -> list[str]:
    """What the build could not fetch. Pages then list the edges rather than draw them."""
    return [package.stem for package in npm.PINNED if not npm.is_fetched(package, npm.VENDOR)]
