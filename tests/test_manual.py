"""The manual agrees with the code."""

import importlib
import inspect
import re

import pytest
from helpers import REPOSITORY

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], (path, anchor)


def test_the_reference_has_the_real_signatures():
    code = "".join(re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / "api.md").read_text(), re.DOTALL))
    shown = {}
    exec(f"from __future__ import annotations\n{code}", shown)
    functions = {name: each for name, each in shown.items() if inspect.isfunction(each)}
    homes = {"search": "search", "concat": "search", "make_request": "search.run", "read_sfts": "gwpy"}
    homes["follow_up"] = "followup"
    assert functions.keys() == homes.keys()

    def outline(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    for name, function in functions.items():
        assert outline(function) == outline(getattr(importlib.import_module(f"cw_dnn.{homes[name]}"), name))
