"""What a fleet's studies concluded, as one table and one page."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.findings import Chart, Rival, Series, number, standing
from tuner.notes import counted
from tuner.report import charts
from tuner.report.canvas import shortened, style
from tuner.report.page import Page, save
from tuner.report.tables import TIES, TextTable, interval_text
from tuner.storage.export import csv_text

_STANDINGS = {"ahead": "better", "tied": "tie", "behind": "worse"}


@dataclass(frozen=True)
class Fleet:
    """The studies of a file's series.

    Attributes:
        series: For each name, what `tuner run --json` prints of its study, or else its "error".
        folder: Where the page and the table are.
    """

    name: str
    series: dict[str, dict[str, Any]]
    folder: Path

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def csv(self) -> Path:
        return self.folder / "series.csv"

    @property
    def verdict(self) -> list[str]:
        """What to do, and then what to look into."""
        judged, said = self._judged(), []
        if rivals := [rival for _, rival in judged.values() if rival]:
            theirs, saved = sum(r.loss for r in rivals), sum(r.saving.mean for r in rivals)
            way = "below" if saved >= 0 else "above"
            said.append(
                f"Deploy the {counted(len(judged), 'controller')} that {self.csv.name} lists. On "
                f"held-out data their total cost is {abs(saved) / (theirs or 1):.1%} {way} that of "
                "what each is compared with."
            )
        flawed = [name for name, (row, _) in judged.items() if row["flaw"]]
        aside = [name for name in judged if "Set aside" in " ".join(self.series[name]["remarks"])]
        for names, what in (
            ([name for name in self.series if name not in judged], "failed"),
            (flawed, "missed the service level on held-out data"),
            (aside, "had readings set aside"),
        ):
            if names:
                listed = shortened(", ".join(names), 200)
                said.append(f"{len(names):,} of {len(self.series):,} series {what}: {listed}.")
        return said

    def table(self) -> TextTable:
        judged, rows = self._judged(), []
        shorts = any("shortfall_rate" in row["metrics"] for row, _ in judged.values())
        for name, found in self.series.items():
            if name not in judged:
                cause = shortened(found.get("error") or found["verdict"], 300)
                rows.append([shortened(name, 60), "failed", "", *[""] * shorts, "", "", cause])
                continue
            row, rival = judged[name]
            short = [f"{row['metrics']['shortfall_rate']:.2%}"] if shorts else []
            against = ["", "", ""]
            if rival:
                word = row["flaw"] or _STANDINGS[standing(rival.saving, rival.loss)]
                against = [rival.label, interval_text(rival.saving), word]
            rows.append([shortened(name, 60), row["label"], number(row["loss"]), *short, *against])
        columns = ["series", "deploy", "cost per round", *["rounds short"] * shorts]
        words = (0, 1, len(columns), len(columns) + 2)
        columns += ["compared with", "saving (95%)", ""]
        return TextTable("Each series on its held-out rounds", columns, rows, TIES, words)

    @style()
    def save(self, source: str | None) -> None:
        """Write the page, and the table with each controller's path."""
        judged = self._judged()
        savings = {
            name: 100 * r.saving.mean / r.loss for name, (_, r) in judged.items() if r and r.loss
        }
        chart = Chart(
            key="savings",
            kind="bars",
            title="Saving on held-out data",
            x_label="series",
            y_label="saving (% of what it is compared with)",
            series=[Series(label="saving", x=list(savings), y=list(savings.values()))],
        )
        sections = {"": [self.table(), savings and charts.draw(chart, charts.Colours())]}
        facts = [f"{len(self.series):,} series"]
        save(self.report, Page(self.name, facts, self.verdict, sections, source).html())
        metrics = list(dict.fromkeys(key for row, _ in judged.values() for key in row["metrics"]))
        rows: list[list[Any]] = [
            ["series", "controller", "deploy", "cost_per_round", *metrics, "verdict"]
        ]
        for name, found in self.series.items():
            row = judged[name][0] if name in judged else {"metrics": {}}
            cells = row.get("label"), row.get("loss"), *map(row["metrics"].get, metrics)
            rows.append(
                [name, found.get("controller"), *cells, found.get("error") or found["verdict"]]
            )
        save(self.csv, csv_text(rows))

    def _judged(self) -> dict[str, tuple[dict[str, Any], Rival | None]]:
        """The recommended row and its rival, for each series that has one."""
        return {
            name: (row, found["rival"] and Rival(**found["rival"]))
            for name, found in self.series.items()
            for row in found.get("contenders", [])
            if row["key"] == found["recommended"]
        }
