"""The table of metrics as text, Markdown, LaTeX and CSV. In each, a user's name stays text."""

import re
from typing import NamedTuple

import pandas as pd

from clrl.report.grouping import HEADLINE, Section
from clrl.report.names import printable
from clrl.report.statistics import AMPLE_SEEDS, LEAST_SEEDS, LOWER_IS_BETTER, Estimate

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class Figures(NamedTuple):
    """A cell of a table. `bounds` is empty with too few seeds."""

    value: str
    bounds: str

    def __str__(self) -> str:
        return f"{self.value} {self.bounds}".strip()


def show_estimate(estimate: Estimate, iqm: bool = False, form: str = "z.3f") -> Figures:
    # Counts of steps need no decimals.
    form = "z.0f" if form == "z.3f" and abs(estimate.mean or 0) >= 1000 else form
    value, low, high = (
        (estimate.iqm, estimate.iqm_low, estimate.iqm_high) if iqm else (estimate.mean, estimate.low, estimate.high)
    )
    if value is None:
        return Figures("-", "")
    bounds = "" if low is None else f"[{low:{form}}, {high:{form}}]"
    partial = f" (n={len(estimate.sample)})" if None in estimate.values else ""
    return Figures(f"{value:{form}}", (bounds + partial).strip())


def show_p_value(p_value: float | None) -> str:
    return "-" if p_value is None else "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def title(metric: str) -> str:
    return printable(metric[:1].upper() + metric[1:].replace("_", " "))


def leaders(section: Section, metric: str) -> list[str]:
    """The agent with the best mean, and those that the test cannot tell from it."""
    means = {group.name: mean for group in section.groups if (mean := group.metric(metric).mean) is not None}
    best = (min if metric in LOWER_IS_BETTER else max)(means, key=means.__getitem__)
    against = [pair for pair in section.pairs[metric] if best in pair[:2]]
    if not any(pair.is_significant for pair in against):
        return []
    return [name for pair in against for name in pair[:2] if name == best or not pair.is_significant]


def caption(section: Section) -> str:
    """What the figures in a table are, and what too few seeds do to them."""
    fewest, most = (pick(len(group.runs) for group in section.groups) for pick in (min, max))
    too_few = f"too few seeds for an interval or a test, which need {LEAST_SEEDS}"
    if most < LEAST_SEEDS:
        return f"Means over seeds. There are {too_few}."
    sentences = ["Means over seeds, with 95% bootstrap intervals."]
    if fewest < LEAST_SEEDS:
        sentences.append(f"Some agents have {too_few}.")
    if fewest < AMPLE_SEEDS:
        sentences.append(f"With fewer than {AMPLE_SEEDS} seeds, such intervals tend to be too narrow.")
    return " ".join(sentences)


def rows(section: Section, metrics: list[str]) -> list[list[str]]:
    """The header, then a row for each agent."""
    body = [
        [group.name, str(len(group.runs)), *(str(show_estimate(group.metric(name))) for name in metrics)]
        for group in section.groups
    ]
    return [["Agent", "Seeds", *map(title, metrics)], *body]


def markdown(section: Section) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|#!&~$@:])", r"\\\1", text)

    header, *body = rows(section, section.metrics)
    lines = [
        map(escape, header),
        ["---", *["--:"] * (len(header) - 1)],
        *([escape(name), *cells] for name, *cells in body),
    ]
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"Results on {escape(section.name)}. {caption(section)}\n\n{table}\n"


def latex(section: Section, metrics: list[str]) -> str:
    """A row for each agent or, if the metrics are the more and would not fit across a page, for each metric."""

    def escape(text: str) -> str:
        # In braces, since LaTeX would read a [ or a * that starts a row as part of the line before.
        return "{" + text.translate(str.maketrans(_LATEX)) + "}"

    def cell(figures: Figures, is_bold: bool) -> str:
        value = figures.value if figures.value != "-" else r"\mbox{--}"
        bounds = rf" {{\scriptsize ${figures.bounds}$}}" if figures.bounds else ""
        return (rf"$\mathbf{{{value}}}$" if is_bold else f"${value}$") + bounds

    bold = {name: leaders(section, name) if name in section.headline else [] for name in metrics}
    header = ["Agent", "Seeds", *(escape(title(name)) for name in metrics)]
    body = [
        [
            escape(group.name),
            str(len(group.runs)),
            *(cell(show_estimate(group.metric(name)), group.name in bold[name]) for name in metrics),
        ]
        for group in section.groups
    ]
    grid = [header, *body]
    if len(metrics) > max(len(HEADLINE), len(body)):
        grid = list(map(list, zip(*grid, strict=True)))
    top, *lines = (" & ".join(row) + r" \\" for row in grid)
    return "\n".join(
        [
            rf"% Needs \usepackage{{booktabs}}. {caption(section)}",
            "% Bold: the best mean and those not significantly worse, where some are (Welch, Holm, p < 0.05).",
            rf"\begin{{tabular}}{{l{'r' * (len(grid[0]) - 1)}}}",
            *[r"\toprule", top, r"\midrule", *lines, r"\bottomrule", r"\end{tabular}", ""],
        ]
    )


def to_csv(frame: pd.DataFrame) -> bytes:
    """A spreadsheet would run a name that starts like a formula."""
    defused = frame.map(lambda cell: re.sub(r"^(?=\s*[=+\-@])", "'", cell) if isinstance(cell, str) else cell)
    return defused.to_csv(index=False, lineterminator="\n").encode()
