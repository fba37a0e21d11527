"""The manual's examples run, and its links lead somewhere."""

import re
import sys
import types
from pathlib import Path

import pytest

import tuner

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE = re.compile(r"# file: (\S+)\n")


def examples(page):
    """Python to run and files to write, as (file name or None, text), in order."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    named = [(FILE.match(text), language, text) for language, text in blocks]
    return [(m and m[1], text) for m, language, text in named if m or language == "python"]


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType(f"example_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for name, text in examples(page):
        if name is None:
            exec(compile(text, str(page), "exec", dont_inherit=True), vars(module))
        else:
            Path(name).write_text(text, encoding="utf-8")
    for study in tmp_path.glob("*.toml"):
        task = tuner.load(study)
        assert isinstance(task.evaluate(task.defaults), float)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings_that_exist(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([^)]*))?\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w\- ]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in slugs, f"{file}#{anchor}"


def test_the_reference_is_what_the_declarations_say():
    from scripts import reference

    written = reference.PAGE.read_text(encoding="utf-8")
    assert written == reference.page(), "run `python -m scripts.reference`"
