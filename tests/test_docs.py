"""The code in the README, the manual and the docstrings runs, and the names in them exist."""

import doctest
import functools
import importlib
import pkgutil
import re

import numpy as np
import pytest
from support import ROOT, output_of

import clcommons as cl


def code_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_in(page)]
MODULES = [m.name for m in pkgutil.walk_packages(cl.__path__, "clcommons.") if "._" not in m.name]
EXAMPLES = {
    test.name: test
    for name in MODULES
    for test in doctest.DocTestFinder().find(importlib.import_module(name))
    if test.examples
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page(page, tmp_path):
    assert output_of(code_in(page) + "\nprint('the end')", cwd=tmp_path).endswith("the end")


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_docstring(queue, name):
    example = EXAMPLES[name]
    example.globs = {"cl": cl, "np": np}
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


def test_the_names_that_other_libraries_map_to_exist():
    text = (ROOT / "docs/coming-from.md").read_text("utf-8")
    cells = [row.split("|")[-2] for row in text.splitlines() if row.startswith("|")]
    names = {name for cell in cells for name in re.findall(r"`([\w.]+)[^`]*`", cell)}
    assert len(names) > 150
    for name in names:
        assert functools.reduce(getattr, name.split("."), cl) is not None
