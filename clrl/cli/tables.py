"""Tables on standard output."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from clrl import streams
from clrl.config.files import presets
from clrl.config.resolve import resolve_agent, resolve_sequence
from clrl.report.names import printable, show_command, show_value

if TYPE_CHECKING:
    from clrl.compare.tuning import Tuning
    from clrl.experiment.relating import Similarity
    from clrl.experiment.results import Result
    from clrl.experiment.stored import Scores
    from clrl.report.reporting import Report

# More are left to the page.
_MOST_PAIRS = 15


def _print(title: str, headers: list[str], rows: list[list[str]], numbers: range = range(1, 10**6)) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10**6
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, header in enumerate(headers):
        table.add_column(header, justify="right" if column in numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console.print(title, style="bold")
    console.print(table)
    console.print()


def _number(value: float | None, digits: int = 2) -> str:
    return "-" if value is None or math.isnan(value) else f"{value:z.{digits}f}"


def print_result(result: "Result") -> None:
    has_scores = not any(map(math.isnan, result.scores[0]))
    matrix = result.scores if has_scores else result.returns
    # The last stretches are the ones that fit a terminal. The whole matrix is in results.json.
    shown = range(len(matrix))[-13:]
    rows = [
        [
            name,
            *(
                _number(matrix[row, task]) + ("*" if row and result.trained[row - 1] in (name, None) else " ")
                for row in shown
            ),
        ]
        for task, name in enumerate(result.tasks)
    ]
    title = f"{'Score' if has_scores else 'Return'} after each stretch (* marks the task just trained)"
    _print(title, ["Task", *(f"{row} " if row else "Start" for row in shown)], rows)
    metrics = [
        [name, _number(value, 3)]
        for name, value in result.metrics.items()
        if value is not None or name not in streams.NAMES
    ]
    costs = [[name, f"{getattr(result, name):,}"] for name in ("steps", "parameters", "stored_bytes")]
    _print("Metrics", ["Name", "Value"], [*metrics, *costs, ["seconds", _number(result.seconds, 1)]])


def tensorboard_command(run: Path) -> str:
    return show_command(["tensorboard", "--logdir", str(run / "tensorboard")])


def print_scores(scores: "Scores") -> None:
    columns = zip(scores.tasks, scores.returns, scores.scores, scores.success, strict=True)
    rows = [[name, *(_number(value, 3) for value in values)] for name, *values in columns]
    mean = ["Mean", "", _number(scores.mean_score, 3), ""]
    learned = f", after learning it for {scores.adapt:,} steps" if scores.adapt else ""
    _print(f"{scores.episodes} episodes of each task{learned}", ["Task", "Return", "Score", "Success"], [*rows, mean])


def print_similarity(found: "Similarity") -> None:
    numbers = [str(number) for number in range(1, len(found.tasks) + 1)]
    for title, matrix in found.matrices.items():
        rows = [[f"{k} {name}", *map(_number, row)] for k, name, row in zip(numbers, found.tasks, matrix, strict=True)]
        _print(f"{title}: learned on the row's task, applied to the column's", ["Task", *numbers], rows)


def print_report(report: "Report") -> None:
    from clrl.report import tables

    for section in report.sections:
        header, *rows = tables.rows(section, section.headline)
        _print(f"{section.name}. {tables.caption(section)}", header, rows)
        pairs = [
            [*pair[:2], _number(pair.probability_of_improvement), tables.show_p_value(pair.corrected_p_value)]
            for pair in section.pairs.get("final_performance", [])
        ]
        if 0 < len(pairs) <= _MOST_PAIRS:
            title = "Final performance, pair by pair (Welch's t-test, Holm's correction)"
            _print(title, ["A", "B", "P(A is better)", "Corrected p"], pairs, numbers=range(2, 4))
    for heading, reasons in ("Left out", report.left_out), ("Failed", report.failed):
        for path, reason in reasons.items():
            print(printable(f"{heading}: {path}: {reason}"), file=sys.stderr)
    print(f"Report: {report.page}", file=sys.stderr)


def print_tuning(tuning: "Tuning", metric: str) -> None:
    trials = tuning.trials().sort_values("value", ascending=tuning.study.direction.name == "MINIMIZE", kind="stable")
    rows = [
        [str(number), _number(value, 3), *map(show_value, settings)]
        for number, value, *settings in trials.head(10).itertuples(index=False)
    ]
    _print("The best trials", ["Trial", metric, *trials.columns[2:]], rows)
    print(f"Agent file: {tuning.agent_file}")


def print_presets() -> None:
    sequences = [
        [
            each.name,
            str(len(each.distinct)),
            f"{sum(stretch.steps for stretch in each.stretches()):,}",
            each.description,
        ]
        for each in map(resolve_sequence, presets("envs"))
    ]
    _print("Sequences", ["Name", "Tasks", "Steps", "Description"], sequences, numbers=range(1, 3))
    agents = [[each.name, each.description] for each in map(resolve_agent, presets("agents"))]
    _print("Agents", ["Name", "Description"], agents, numbers=range(0))


def print_methods() -> None:
    from clrl.agents.registry import built_in, options_model

    rows = []
    for name, kind in built_in().items():
        options = ", ".join(f"{key}: {field.default}" for key, field in options_model(kind).model_fields.items())
        rows.append([name, (kind.__doc__ or "").partition("\n")[0], options])
    _print("Methods", ["Name", "Description", "Options"], rows, numbers=range(0))
