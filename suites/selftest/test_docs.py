"""Runs the code in the docs.

The blocks of a page that open with ```python run are joined into one module. pytest runs it if it
has tests, and Python if not.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```python run\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if BLOCK.search(page.read_text())
]
QUICK = ("--conform-profile=quick", "--conform-check=values", "--conform-check=gradients")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_of_a_page_runs(page, tmp_path):
    code = "\n\n".join(BLOCK.findall(page.read_text()))
    (tmp_path / "test_page.py").write_text(code)
    has_tests = re.search(r"^(def test_|test_\w+ =|class Test)", code, re.MULTILINE)
    command = [sys.executable, *(["-m", "pytest", *QUICK] if has_tests else []), "test_page.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    if page.name == "README.md":
        shown = re.search(r"```text\n.*\n(hint.*?)replay", page.read_text(), re.DOTALL)[1]
        assert shown in done.stdout


def test_every_field_of_a_description_is_explained():
    from dataclasses import fields

    import opconform

    text = (ROOT / "docs" / "own-operator.md").read_text()
    kinds = (opconform.Operator, opconform.Input, opconform.Output, opconform.Attribute)
    names = {field.name for kind in kinds for field in fields(kind)}
    assert [name for name in sorted(names) if f"`{name}`" not in text] == []


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings}

    broken = []
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")):
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
