import csv
import io
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.report.studies import Parsed
from tuner.compare import Comparison
from tuner.compare.standings import Board, Entry, Gap, Score, Search

NAMES = [
    "<script>alert(1)</script>",
    "=1+1",
    "a_b%",
    "../x",
    r"\input{x} & $y^2$ #~",
    "[a](b) | *c* _d_ `e`",
]


@pytest.fixture(scope="module")
def comparison():
    def board(value):
        entries = []
        for at, name in enumerate(NAMES):
            behind = Gap(mean=at, low=at - 0.5, high=at + 0.5, tie=False) if at else None
            score = Score(params={name: 1}, loss=at - 1 / 3, metrics={"regret": 2}, behind=behind)
            found = Search(study=name, seed=0, trials=5, tuned=score, chosen={name: 1}, report=name)
            scores = {"searches": [found], "tuned": score, "default": score}
            entries.append(Entry(kind=name, study=name, rank=at + 1, **scores))
        labels = {"judged_on": "data", "loss_label": "cost", "default_label": "default"}
        return Board(point={"problem.column": value}, entries=entries, **labels)

    boards = [board(value) for value in NAMES[-2:]]
    return Comparison(NAMES[0], "algorithm", NAMES, 5, {"problem.column": NAMES[-2:]}, boards)


def test_names_stay_text_in_html(comparison):
    page = Parsed(comparison.to_html())
    assert "script" not in page.tags
    assert set(NAMES) <= set(page.texts("td")) & set(page.texts("text"))
    linked = Parsed(comparison.to_html(Path()))
    assert "script" not in linked.tags and set(NAMES) <= set(linked.texts("a"))


def test_names_stay_text_in_rendered_markdown(comparison):
    page = Parsed(MarkdownIt().enable("table").render(comparison.to_markdown()))
    assert set(page.tags) == {"h1", "h2", "p", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(NAMES) <= set(page.texts("td"))


def test_csv_keeps_formulas_as_text_and_numbers_in_full(comparison):
    rows = list(csv.DictReader(io.StringIO(comparison.to_csv(), newline="")))
    assert not any(cell.startswith("=") for row in rows for cell in [*row, *row.values()])
    assert rows[2]["algorithm"] == "'=1+1"
    assert float(rows[0]["loss"]) == -1 / 3


def test_latex_escapes_every_special_letter(comparison):
    latex = comparison.to_latex()
    assert r"a\_b\%" in latex and r"\textless{}script\textgreater{}" in latex
    assert r"\textbackslash{}input\{x\} \& \$y\textasciicircum{}2\$ \#\textasciitilde{}" in latex
    assert "\n{[}a](b)" in latex and r"$-$0.3333" in latex


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_compiles(comparison, tmp_path):
    comparison.save(tmp_path / "tables.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{tables}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
