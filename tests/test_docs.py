"""The docs keep up with the product."""

import doctest
import importlib
import re
from pathlib import Path

import pytest
from typer.main import get_command

import downslope as ds
from downslope.cli.app import app

ROOT, PACKAGE = Path(__file__).parents[1], Path(ds.__file__).parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.is_file()
        assert not anchor or anchor in anchors(target)


def test_every_command_flag_and_name_is_in_the_reference():
    text = "".join(
        (ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("reference.md", "reading.md")
    )
    commands = get_command(app).commands
    flags = {
        flag for own in commands.values() for option in own.params for flag in option.opts if "-" in flag
    }
    wanted = {*flags, *ds.__all__, *(f"downslope {name}" for name in commands)}
    assert {name for name in wanted if not re.search(rf"`{name}\b", text)} == set()


@pytest.mark.filterwarnings("ignore::downslope.DownslopeWarning")
@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples(module):
    assert doctest.testmod(importlib.import_module(module)).failed == 0
