"""`report`: read runs, and write the page, the summaries and the exports."""

import json
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from clrl.errors import InputError
from clrl.experiment.folder import RunFolder
from clrl.report import frames, tables
from clrl.report.figures import draw_section
from clrl.report.grouping import Section, into_sections
from clrl.report.names import EXPORTS, PAGE, SUMMARY_CSV, SUMMARY_JSON, file_name, numbered
from clrl.report.page import Chapter, render_page
from clrl.report.recipe import recipe
from clrl.report.record import Record
from clrl.report.runs import read_runs


@dataclass(frozen=True, eq=False)
class Report:
    """A section for each sequence. `failed` has the runs whose training failed, and `left_out` the other runs that
    do not count, each with its reason."""

    path: Path
    sections: list[Section] = field(repr=False)
    failed: dict[Path, str]
    left_out: dict[Path, str]

    @property
    def page(self) -> Path:
        return self.path / PAGE

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        counts = Counter(group.name for section in self.sections for group in section.groups)
        found = [(section, group) for section in self.sections for group in section.groups]
        names = numbered(each.name + f" on {where.name}" * (counts[each.name] > 1) for where, each in found)
        groups = {name: group for name, (_, group) in zip(names, found, strict=True)}
        keys = {(section, group.name): name for name, (section, group) in zip(names, found, strict=True)}
        pairs: dict[str, list[dict[str, Any]]] = {}
        for section in self.sections:
            for metric, compared in section.pairs.items():
                pairs.setdefault(metric, []).extend(
                    pair._asdict() | {"first": keys[section, pair.first], "second": keys[section, pair.second]}
                    for pair in compared
                )
        return {
            "format": 1,
            "agents": {name: {k: v._asdict() for k, v in group.metrics.items()} for name, group in groups.items()},
            "costs": {name: {k: v._asdict() for k, v in group.costs.items()} for name, group in groups.items()},
            "seeds": {name: group.seeds for name, group in groups.items()},
            "sequences": {each.name: [keys[each, group.name] for group in each.groups] for each in self.sections},
            "pairs": pairs,
            "notes": list(dict.fromkeys(map(tables.caption, self.sections))),
            "failed": self._from_here(self.failed),
            "left_out": self._from_here(self.left_out),
        }

    def table(self) -> pd.DataFrame:
        """A row for each agent and metric: what `summary.csv` holds."""
        return frames.metrics_frame(self.sections)

    def pairs(self) -> pd.DataFrame:
        """A row for each metric and pair of agents."""
        return frames.pairs_frame(self.sections)

    def curves(self) -> pd.DataFrame:
        """A row for each evaluation of each task in each run."""
        return frames.curves_frame(self.sections)

    def _from_here(self, reasons: dict[Path, str]) -> dict[str, str]:
        return {
            (path.relative_to(self.path) if path.is_relative_to(self.path) else path).as_posix(): reason
            for path, reason in reasons.items()
        }


def report(*folders: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Report:
    """Report on every finished run under the folders. The files go to `out`, or else to the first folder."""
    roots = [Path(folder).expanduser() for folder in folders]
    if missing := [root for root in roots if not root.is_dir()]:
        raise InputError(f"{missing[0]} is not a folder")
    if not roots:
        raise InputError("a report needs a folder of runs")
    gathered, commands = gather(roots, roots[0] if out is None else Path(out).expanduser())
    if not gathered.sections:
        reasons = [f"{path}: {reason}" for path, reason in (gathered.failed | gathered.left_out).items()]
        raise InputError("\n  ".join([f"there is no finished run in {', '.join(map(str, roots))}", *reasons[:3]]))
    Record.read(gathered.path).check_room(gathered.path)
    with RunFolder(gathered.path).locked():
        write(gathered, commands)
    return gathered


def gather(roots: list[Path], out: Path, failed: dict[Path, str] | None = None) -> tuple[Report, list[str]]:
    """Also the commands that trained the runs, where known. Without `failed`, it is the failures on record."""
    records = {root: Record.read(root) for root in roots}
    runs, left_out = read_runs(roots)
    order = [root / agent for root, record in records.items() for agent in record.agents]
    rank = {folder: place for place, folder in enumerate(order)}
    sections, repeats = into_sections(sorted(runs, key=lambda run: rank.get(run.result.path.parent, len(rank))))
    if failed is None:
        on_record = {root / run: error for root, record in records.items() for run, error in record.failed.items()}
        failed = {path: error for path, error in on_record.items() if not RunFolder(path).results_file.exists()}
    left_out = {path: reason for path, reason in (left_out | repeats).items() if path not in failed}
    commands = [command for record in records.values() for command in record.commands]
    return Report(out, sections, failed, left_out), commands


def write(gathered: Report, commands: list[str]) -> None:
    summary, sections = gathered.summary, gathered.sections
    files = {
        SUMMARY_JSON: json.dumps(summary, indent=1, allow_nan=False).encode() + b"\n",
        SUMMARY_CSV: tables.to_csv(gathered.table()),
        f"{EXPORTS}/pairs.csv": tables.to_csv(gathered.pairs()),
    }
    chapters = []
    for section, name in zip(sections, numbered(file_name(section.name) for section in sections), strict=True):
        prefix = f"{name}-" if len(sections) > 1 else ""
        again, settings = recipe(section, prefix)
        pictures = {
            kind: {f"{EXPORTS}/{prefix}{kind}{f'-{k}' * (k > 1)}": picture for k, picture in enumerate(drawn, 1)}
            for kind, drawn in draw_section(section).items()
        }
        for stem, picture in (each for drawn in pictures.values() for each in drawn.items()):
            files |= {f"{stem}.png": picture.png, f"{stem}.pdf": picture.pdf}
        files |= settings | {
            f"{EXPORTS}/{prefix}table.md": tables.markdown(section).encode(),
            f"{EXPORTS}/{prefix}table.tex": tables.latex(section, section.headline).encode(),
            f"{EXPORTS}/{prefix}table-all.tex": tables.latex(section, section.metrics).encode(),
        }
        chapters.append(Chapter(section, pictures, again, settings))
    files[PAGE] = render_page(chapters, commands, summary["failed"], summary["left_out"]).encode()
    Record.read(gathered.path).replace_files(gathered.path, files)
