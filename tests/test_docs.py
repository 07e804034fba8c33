"""The docs name everything that is public, and their links lead somewhere."""

import re

import click
import pytest

import airflow_snowlineage
from airflow_snowlineage.cli.main import main
from airflow_snowlineage.provider_info import get_provider_info
from tests.support.shared import REPO

MANUAL = sorted((REPO / "docs").glob("*.md"))
PAGES = [REPO / "README.md", REPO / "CONTRIBUTING.md", *MANUAL]
REFERENCE = (REPO / "docs" / "reference.md").read_text()


def settings_table():
    rows = ["| Option | Default | Meaning |", "|---|---|---|"]
    for name, option in get_provider_info()["config"]["snowlineage"]["options"].items():
        default = f"`{option['default']}`" if option["default"] else ""
        rows.append(f"| `{name}` | {default} | {option['description']} |")
    return "\n".join(rows)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_reference_gives_every_setting_as_the_code_does():
    assert settings_table() in REFERENCE, f"Put this in docs/reference.md:\n{settings_table()}"


@pytest.mark.parametrize("name", airflow_snowlineage.__all__)
def test_the_reference_lists_each_public_name(name):
    assert f"| `{name}` |" in REFERENCE


@pytest.mark.parametrize("name", main.list_commands(None))
def test_each_command_has_an_example_and_its_options_are_on_its_page(name):
    command = main.get_command(None, name)
    assert f"snowlineage {name}" in command.help
    page = re.search(rf"\| `snowlineage {name}` \|.*\(([\w-]+\.md)\)", REFERENCE)[1]
    text = (REPO / "docs" / page).read_text()
    options = [param.opts for param in command.params if isinstance(param, click.Option)]
    assert not [names for names in options if not any(name in text for name in names)]


@pytest.mark.parametrize("page", [*PAGES, REPO / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    broken = []
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert not broken


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert not [page.name for page in MANUAL if f"(docs/{page.name})" not in readme]


def test_the_recipes_and_the_changelog_name_this_version():
    text = "\n".join(page.read_text() for page in PAGES)
    named = re.findall(r"airflow[_-]snowlineage(?:-|\[postgres\]==)(\d+(?:\.\d+)+)", text)
    newest = re.search(r"^## (.+)", (REPO / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert set(named) == {newest} == {airflow_snowlineage.__version__}
