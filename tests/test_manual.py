"""The manual's links lead somewhere, and its tables are valid."""

import re

import pytest

from hipext._config.kinds import read_table
from hipext._config.model import Project
from hipext._config.pyproject import tomllib
from tests.support import REPOSITORY

_PATTERNS = ("*.md", "docs/*.md", "*/README.md", "kernels/*/README.md", "tests/*/README.md")
PAGES = [path for pattern in _PATTERNS for path in REPOSITORY.glob(pattern)]
PAGES = [path for path in PAGES if not path.parent.name.startswith(".")]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_tables():
    blocks = [block for page in PAGES for block in re.findall(r"(?s)```toml\n(.*?)```", page.read_text())]
    tables = [tomllib.loads(block).get("tool", {}).get("hipext") for block in blocks]
    projects = [read_table(Project, table, "tool.hipext") for table in tables if table]
    assert any(project.extensions for project in projects) and any(project.overrides for project in projects)
