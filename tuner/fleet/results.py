"""What a fleet's studies concluded, as one table and one page."""

from __future__ import annotations

import json
import os
import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.errors import InputError
from tuner.findings import Chart, Rival, Series, number, standing
from tuner.notes import counted
from tuner.report import charts
from tuner.report.canvas import shortened, style
from tuner.report.page import Page, save
from tuner.report.summary import summary
from tuner.report.tables import TIES, TextTable, interval_text
from tuner.results import Results
from tuner.storage import folders
from tuner.storage.export import csv_text

_STANDINGS = {"ahead": "better", "tied": "tie", "behind": "worse"}
UNFINISHED = "It has not been tuned and judged yet. Run the fleet again to finish it."
"""The "error" of a series that the fleet did not get to the end of."""


@dataclass(frozen=True)
class Fleet:
    """The studies of a file's series.

    Attributes:
        series: For each name, what `tuner run --json` prints of its study, or else its "error".
        folder: Where the page and the table are.
        source: The text of the study file.
    """

    name: str
    series: dict[str, dict[str, Any]]
    folder: Path
    source: str | None = None

    @classmethod
    def open(cls, folder: Path, store: folders.Store) -> Fleet:
        """A stored fleet, with each series as its journal has it now."""
        path = folder / folders.FLEET_FILE
        try:
            record = json.loads(path.read_bytes())
            fleet = cls(record["name"], record["series"], folder, record["source"])
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(f"{path} cannot be read. Run the fleet again to write it.") from None
        for name, found in fleet.series.items():
            if not found["error"]:
                study = Results.open(found["name"], store)
                fleet.series[name] = (
                    summary(study) if study.findings else found | {"error": UNFINISHED}
                )
        return fleet

    def record(self) -> None:
        """Store what the journals lack: which studies are this fleet's, and why any failed."""
        series = {
            name: {"name": found["name"], "error": found.get("error")}
            for name, found in self.series.items()
        }
        record = {"name": self.name, "series": series, "source": self.source}
        folders.write_whole(self.folder / folders.FLEET_FILE, json.dumps(record).encode())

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
        waiting = {name for name, found in self.series.items() if found.get("error") == UNFINISHED}
        if waiting:
            said.append(
                f"Run the fleet again to finish it: {len(waiting):,} of {len(self.series):,} "
                "series have no verdict yet."
            )
        if rivals := [rival for _, rival in judged.values() if rival]:
            theirs, saved = sum(r.loss for r in rivals), sum(r.saving.mean for r in rivals)
            way = "less" if saved >= 0 else "more"
            said.append(
                f"Deploy the {counted(len(judged), 'controller')} that {self.csv.name} lists. On "
                f"held-out data they cost {abs(saved) / (theirs or 1):.1%} {way} in total than the "
                "alternatives that they are compared with."
            )
        failed = [name for name in self.series if name not in judged and name not in waiting]
        flawed = [name for name, (row, _) in judged.items() if row["flaw"]]
        worse = [
            name for name, (_, r) in judged.items() if r and standing(r.saving, r.loss) == "behind"
        ]
        aside = [name for name in judged if "Set aside" in " ".join(self.series[name]["remarks"])]
        for names, what in (
            (failed, "failed"),
            (flawed, "missed the service level on held-out data"),
            (worse, "cost clearly more than the alternative"),
            (aside, "had readings set aside"),
        ):
            if names:
                listed = shortened(", ".join(names), 200)
                said.append(f"{len(names):,} of {len(self.series):,} series {what}: {listed}.")
        return said

    def table(self, folder: Path | None = None) -> TextTable:
        """A row for each judged series. In a page for `folder`, it links to their reports."""
        judged, rows = self._judged(), []
        shorts = any("shortfall_rate" in row["metrics"] for row, _ in judged.values())
        for name, (row, rival) in judged.items():
            short = [f"{row['metrics']['shortfall_rate']:.2%}"] if shorts else []
            against = ["", "", ""]
            if rival:
                word = row["flaw"] or _STANDINGS[standing(rival.saving, rival.loss)]
                against = [rival.label, interval_text(rival.saving), word]
            rows.append([shortened(name, 60), row["label"], number(row["loss"]), *short, *against])
        columns = ["series", "deploy", "cost per round", *["rounds short"] * shorts]
        words = (0, 1, len(columns), len(columns) + 2)
        columns += ["compared with", "saving per round (95%)", ""]
        links = {
            (at, 0): Path(os.path.relpath(report, folder)).as_posix()
            for at, name in enumerate(judged)
            if folder and (report := self.series[name]["report"])
        }
        title = "Each series on its held-out rounds"
        return TextTable(title, columns, rows, TIES, words, links=links)

    def causes(self) -> TextTable:
        """The other series, with a row for each cause."""
        judged, names = self._judged(), defaultdict(list)
        for name, found in self.series.items():
            if name not in judged:
                names[shortened(found.get("error") or found["verdict"], 300)].append(name)
        rows = [[shortened(", ".join(each), 50), cause] for cause, each in names.items()]
        return TextTable("Series without a controller", ["series", "cause"], rows, words=(0, 1))

    @style()
    def html(self, folder: Path | None = None) -> str:
        judged = self._judged()
        savings = {
            name: round(100 * rival.saving.mean / rival.loss, 1)
            for name, (_, rival) in judged.items()
            if rival and rival.loss
        }
        chart = Chart(
            key="savings",
            kind="bars",
            title="Saving on held-out data",
            x_label="series",
            y_label="saving (% of what it is compared with)",
            series=[Series(label="saving", x=list(savings), y=list(savings.values()))],
        )
        picture = savings and charts.draw(chart, charts.Colours())
        sections = {"": [self.table(folder), self.causes(), picture]}
        facts = [f"{len(self.series):,} series"]
        verdict = self.verdict
        if judged:
            example = shlex.quote(self.series[next(iter(judged))]["name"])
            verdict.append(
                "`tuner control` runs each controller. For the charts of one series, run "
                f"`tuner report {example}`."
            )
        return Page(self.name, facts, verdict, sections, self.source).html()

    def save(self) -> None:
        """Write the page, and the table with each controller's path."""
        save(self.report, self.html(self.folder))
        judged = self._judged()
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
