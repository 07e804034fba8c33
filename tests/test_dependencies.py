"""We declare what we import, and nothing else."""

import ast
import sys
from configparser import ConfigParser
from functools import cache
from importlib.metadata import distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.shared import REPO

PACKAGE = REPO / "airflow_snowlineage"
# The first holds the core and the task SDK to one release. The Snowflake provider imports the
# second without declaring it.
NEVER_IMPORTED = {"apache-airflow", "aiohttp"}
# Imported only where it is installed, to agree with its settings, or only by a type checker.
OPTIONAL = {"_typeshed", "apache-airflow-providers-openlineage"}


def declared(section, option):
    config = ConfigParser()
    config.read(REPO / "setup.cfg")
    lines = config[section][option].strip().splitlines()
    return {canonicalize_name(Requirement(line).name) for line in lines}


@cache
def providers_of_modules():
    """Several distributions share `airflow` and `snowflake`, so this goes by files."""
    return {
        str(file).removesuffix(".py").removesuffix("/__init__").replace("/", "."): name
        for distribution in distributions()
        for name in [canonicalize_name(distribution.name)]
        for file in distribution.files or ()
        if file.suffix == ".py"
    }


def imported_by(paths):
    modules = set()
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    ours = {*sys.stdlib_module_names, PACKAGE.name, "demo"}
    return {provider_of(module) for module in modules if module.partition(".")[0] not in ours}


def provider_of(module):
    while module not in providers_of_modules() and "." in module:
        module = module.rpartition(".")[0]
    return providers_of_modules().get(module, module)


def test_the_package_requires_exactly_what_it_imports():
    paths = [path for path in PACKAGE.rglob("*.py") if PACKAGE / "sandbox" not in path.parents]
    assert imported_by(paths) - OPTIONAL == declared("options", "install_requires") - NEVER_IMPORTED


def test_the_demo_extra_adds_exactly_what_the_sandbox_and_the_demo_import():
    paths = [*(PACKAGE / "sandbox").rglob("*.py"), *(REPO / "demo").rglob("*.py")]
    # This one is run only from the development environment.
    paths.remove(REPO / "demo" / "screenshot.py")
    added = imported_by(paths) - declared("options", "install_requires")
    assert added == declared("options.extras_require", "demo")
