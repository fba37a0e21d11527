"""The manual's examples run, and its links lead somewhere."""

import json
import re
import shlex
import shutil
import sys
import types
from pathlib import Path

import pytest

import tuner
from tests.cli.running import daily_load, write_trace
from tuner.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^tuner (.*)", re.MULTILINE)
FILE = re.compile(r"# file: (\S+)\n")


def examples(page):
    """In order: ("file", name, text) to write, and ("python" or "sh", None, text) to run."""
    for language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if named := FILE.match(text):
            yield "file", named[1], text
        elif language == "python":
            yield language, None, text
        elif language == "sh":
            yield from (("sh", None, line) for line in COMMAND.findall(text))


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "studies", "studies")
    write_trace(Path("load.csv"), 50 * daily_load())
    values = [[1704067200 + 3600 * t, str(y)] for t, y in enumerate(50 * daily_load())]
    matrix = {"resultType": "matrix", "result": [{"metric": {}, "values": values}]}
    Path("load.json").write_text(json.dumps({"status": "success", "data": matrix}))
    module = types.ModuleType(f"example_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for kind, name, text in examples(page):
        if kind == "file":
            Path(name).write_text(text, encoding="utf-8")
        elif kind == "python":
            exec(compile(text, str(page), "exec", dont_inherit=True), vars(module))
        else:
            words = shlex.split(text, comments=True)
            assert main(words + ["--trials", "3"] * (words[0] in ("run", "compare"))) == 0, text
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
