"""A section's figures, sized for the width of a paper's page."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from clrl.experiment.figures import PLAIN_TEXT, paint_matrix, short_label
from clrl.metrics import learning_gains
from clrl.report.grouping import Group, Section
from clrl.report.names import printable
from clrl.report.runs import Run
from clrl.report.statistics import LOWER_IS_BETTER, Estimate, interval
from clrl.report.tables import title

_WIDTH, _DPI = 7.0, 200
_PANELS_PER_FIGURE, _NUMBERS_ACROSS = 24, 16
_CURVE_POINTS, _BAND_RESAMPLES = 200, 1000
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES, _MARKERS = ("-", "--", ":", "-."), "osD^vP*Xph<"
_STYLE: dict[Any, Any] = PLAIN_TEXT | {
    "font.size": 7.5,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 4,
    # Publishers refuse matplotlib's default Type 3 fonts.
    "pdf.fonttype": 42,
}


class Picture(NamedTuple):
    png: bytes
    pdf: bytes


def draw_section(section: Section) -> dict[str, list[Picture]]:
    """By kind. There are none of a kind that needs scores if no task has them, and several if one would overflow."""
    kinds = {
        "metrics": _metrics(section),
        "curves": _curves(section),
        "tasks": _by_task(section),
        "scores": _matrices(section, "scores"),
        "transfer": _matrices(section, "effects"),
        "pairs": _pairs(section),
        "costs": _costs(section),
    }
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return {kind: [_save(figure) for figure in figures] for kind, figures in kinds.items()}


def _save(figure: Figure) -> Picture:
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=_DPI)
    # The layout takes most of the time, and once is enough.
    figure.set_layout_engine(None)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return Picture(png.getvalue(), pdf.getvalue())


def _panels(count: int, across: int, height: float, extra: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """`height` is the inches for each row of panels, and `extra` those for what they have in common."""
    down = math.ceil(count / across)
    across = math.ceil(count / down)
    figure = Figure((_WIDTH, down * height + extra), layout="constrained")
    panels = list(figure.subplots(down, across, squeeze=False, **sharing).flat)
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


def _pages(count: int) -> list[range]:
    return [range(count)[first : first + _PANELS_PER_FIGURE] for first in range(0, count, _PANELS_PER_FIGURE)]


def _look(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index // len(_COLOURS) % len(_DASHES)]}


def _dot(index: int) -> dict[str, Any]:
    return _look(index) | {"linestyle": "", "marker": _MARKERS[index % len(_MARKERS)]}


def _agents(section: Section) -> list[str]:
    return [short_label(group.name, 40) for group in section.groups]


def _add_legend(figure: Figure, section: Section, looks: list[dict[str, Any]]) -> None:
    names = _agents(section)
    across = min(len(names), 110 // (max(map(len, names)) + 8))
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.16 * math.ceil(len(names) / across))
    handles = [Line2D([], [], **look) for look in looks]
    figure.legend(handles, names, loc="outside upper center", ncols=across, frameon=False)


def _columns(section: Section) -> list[str]:
    """Column j of a run is the j-th task that it met, which in a shuffled order is another for each seed."""
    tasks = section.runs[0].result.tasks
    if section.is_shuffled:
        return [f"position {position + 1}" for position in range(len(tasks))]
    return [short_label(printable(task)) for task in tasks]


def _has_scores(section: Section) -> bool:
    return bool(np.isfinite(section.runs[0].result.scores).any())


def _count_axis(axes: Axes, unit: str = "") -> None:
    axes.xaxis.set_major_formatter(EngFormatter(unit, sep=""))
    axes.xaxis.set_major_locator(MaxNLocator(3))


def _bar(estimate: Estimate) -> list[float]:
    return [math.nan if end is None else end for end in (estimate.low, estimate.high)]


def _metrics(section: Section) -> Iterator[Figure]:
    if not section.headline:
        return
    figure, panels = _panels(len(section.headline), 3, 0.22 * len(section.groups), 0.6, sharey=True)
    for axes, metric in zip(panels, section.headline, strict=True):
        for row, group in enumerate(section.groups):
            estimate, colour = group.metric(metric), _look(row)["color"]
            if estimate.mean is not None:
                axes.plot(_bar(estimate), [row, row], color=colour, linewidth=8, alpha=0.35, solid_capstyle="butt")
                axes.plot(estimate.sample, np.full_like(estimate.sample, row), ".", color=colour, markersize=3)
                axes.plot(estimate.mean, row, "|", color="black", markersize=9)
        axes.set_title(f"{title(metric)} {'↓' if metric in LOWER_IS_BETTER else '↑'}")
        axes.xaxis.set_major_locator(MaxNLocator(4))
    panels[0].set_yticks(range(len(section.groups)), _agents(section))
    panels[0].set_ylim(len(section.groups) - 0.5, -0.5)
    yield figure


def _curves(section: Section) -> Iterator[Figure]:
    labels, has_scores = _columns(section), np.isfinite(np.sum([run.result.scores[0] for run in section.runs], 0))
    if section.is_shuffled and not has_scores.all():
        # A position would average unlike tasks' raw returns.
        return
    faint = min(0.18, 1.2 / len(section.groups))
    for page in _pages(len(labels)):
        figure, panels = _panels(len(page), 4, 1.45, 0.25, sharey=bool(has_scores.all()))
        for axes, column in zip(panels, page, strict=True):
            measure = "score" if has_scores[column] else "return"
            _shade_training(axes, section.runs, column)
            for index, group in enumerate(section.groups):
                steps, values = _on_common_steps(group, column, measure)
                axes.plot(steps, values.mean(0), **_look(index))
                low, high = interval(values, resamples=_BAND_RESAMPLES)
                axes.fill_between(steps, low, high, color=_look(index)["color"], alpha=faint, linewidth=0)
            if axes.get_subplotspec().is_first_col() or not has_scores.all():  # type: ignore[union-attr]
                axes.set_ylabel(measure)
            axes.set_title(labels[column])
            axes.margins(x=0)
            _count_axis(axes)
        figure.supxlabel("environment steps", fontsize="medium")
        _add_legend(figure, section, [_look(index) for index in range(len(section.groups))])
        yield figure


def _on_common_steps(group: Group, column: int, measure: str) -> tuple[np.ndarray, np.ndarray]:
    """The steps at which any seed was evaluated, and a row of values for each seed."""
    curves = [run.evaluations[column] for run in group.runs]
    steps = np.unique(np.concatenate([curve["step"] for curve in curves]))
    steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), max(_CURVE_POINTS, len(curves[0]))), dtype=int)]
    return steps, np.array([np.interp(steps, curve["step"], curve[measure]) for curve in curves])


def _shade_training(axes: Axes, runs: list[Run], column: int) -> None:
    """A stretch that trains the task in only some of the runs is paler."""
    spans = defaultdict(list)
    for result in (run.result for run in runs):
        for row, task in enumerate(result.trained):
            if task == result.tasks[column]:
                spans[row].append(result.boundaries[row : row + 2])
    for alike in spans.values():
        share = len(alike) / max(map(len, spans.values()))
        axes.axvspan(*np.mean(alike, 0), color="black", alpha=0.08 * share, linewidth=0)


def _by_task(section: Section) -> Iterator[Figure]:
    if not _has_scores(section):
        return
    tasks = section.runs[0].result.tasks

    def means(values_of: Any) -> np.ndarray:
        return np.array(
            [
                np.mean([values_of(run.result)[list(map(run.result.tasks.index, tasks))] for run in group.runs], 0)
                for group in section.groups
            ]
        )

    matrices = [("Final score", means(lambda result: result.scores[-1]), False)]
    if "learning_transfer" in section.metrics:
        gains = means(lambda result: learning_gains(result.auc, result.reference_auc))
        matrices.append(("Learning transfer", gains, True))
    across, labels = 2 if len(tasks) <= 6 else 1, [short_label(printable(task)) for task in tasks]
    figure, panels = _panels(len(matrices), across, 0.22 * len(section.groups) + 1.2, 0, sharey=True)
    for axes, (name, matrix, is_signed) in zip(panels, matrices, strict=True):
        paint_matrix(axes, matrix, _agents(section), labels, is_signed, len(tasks) <= _NUMBERS_ACROSS)
        axes.set_title(name)
    yield figure


def _matrices(section: Section, field: str) -> Iterator[Figure]:
    if not _has_scores(section):
        return
    columns, is_change = _columns(section), field == "effects"
    longest = max(len(run.result.trained) for run in section.runs) + 1
    across = 3 if len(columns) <= 4 else 2 if len(columns) <= 8 else 1
    # Numbers in the cells would drown a figure of many agents.
    has_numbers = len(columns) <= _NUMBERS_ACROSS and longest <= 21 and len(section.groups) <= _PANELS_PER_FIGURE
    for page in _pages(len(section.groups)):
        figure, panels = _panels(len(page), across, min(0.2 * longest, 4) + 0.25, 0.9)
        named: list[str] = []
        for axes, index in zip(panels, page, strict=True):
            group, grid = section.groups[index], axes.get_subplotspec()
            rows = ["untrained", *_stretch_labels(group, columns)][is_change:]
            matrix = np.mean([getattr(run.result, field)[: len(rows)] for run in group.runs], 0)
            assert grid
            is_named, is_last = rows == named and not grid.is_first_col(), grid.is_last_row()
            image = paint_matrix(axes, matrix, [] if is_named else rows, columns * is_last, is_change, has_numbers)
            axes.set_title(short_label(group.name, 100 // across))
            named = rows
        label = "change in score" if is_change else "score"
        figure.colorbar(image, ax=panels, label=label, aspect=12 * figure.get_figheight(), pad=0.02)
        figure.supylabel("after training on", fontsize="medium")
        yield figure


def _stretch_labels(group: Group, columns: list[str]) -> list[str]:
    by_run = [
        ["all tasks" if task is None else columns[run.result.tasks.index(task)] for task in run.result.trained]
        for run in group.runs
    ]
    by_stretch = zip(*by_run, strict=False)
    return [names[0] if len(set(names)) == 1 else f"stretch {row}" for row, names in enumerate(by_stretch, 1)]


def _pairs(section: Section) -> Iterator[Figure]:
    if not (pairs := section.pairs.get("final_performance")):
        return
    place = {group.name: index for index, group in enumerate(section.groups)}
    chances = np.full((len(place), len(place)), np.nan)
    for pair in pairs:
        row, column = place[pair.first], place[pair.second]
        chances[row, column], chances[column, row] = (
            pair.probability_of_improvement,
            1 - pair.probability_of_improvement,
        )
    side = min(0.35 * len(place), 4.5) + 0.05 * max(map(len, _agents(section)))
    figure = Figure((side + 1.6, side + 0.6), layout="constrained")
    axes = figure.subplots()
    image = paint_matrix(axes, chances, _agents(section), _agents(section), True, limits=(0, 1))
    figure.colorbar(image, label="P(row ends above column)")
    yield figure


def _costs(section: Section) -> Iterator[Figure]:
    if "final_performance" not in section.metrics:
        return
    costs = {"parameters": ("parameters", ""), "stored_bytes": ("stored experience", "B"), "seconds": ("time", "s")}
    figure, panels = _panels(len(costs), 3, 1.9, 0, sharey=True)
    for axes, (cost, (label, unit)) in zip(panels, costs.items(), strict=True):
        for index, group in enumerate(section.groups):
            final, spent = group.metric("final_performance"), group.costs[cost].sample.mean()
            if final.mean is not None:
                axes.plot([spent, spent], _bar(final), color=_look(index)["color"], linewidth=0.8)
                axes.plot(spent, final.mean, **_dot(index), clip_on=False)
        most = max(group.costs[cost].sample.mean() for group in section.groups) or 1000
        axes.set(xlabel=label, xlim=(-0.05 * most, 1.1 * most))
        _count_axis(axes, unit)
    panels[0].set_ylabel("final performance")
    _add_legend(figure, section, [_dot(index) for index in range(len(section.groups))])
    yield figure
