"""Learning with less told, under drift, and from a pool, as Markdown tables.

python scripts/benchmark_streams.py told conflict drift pool
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from benchmark_learning import train

import clrl

Column = Callable[["list[clrl.Result]"], str]


def mean(metric: str, form: str = "z.3f") -> Column:
    def cell(results: "list[clrl.Result]") -> str:
        values = [result.metrics[metric] for result in results if result.metrics[metric] is not None]
        return f"{np.mean(values):{form}}" if values else "-"

    return cell


def by_seed(results: "list[clrl.Result]") -> str:
    return " ".join(f"{result.metrics['final_performance']:.2f}" for result in results)


def found_soon(results: "list[clrl.Result]") -> str:
    """Boundaries found within 5% of their stretch."""
    pairs = [
        pair for each in results for pair in zip(each.detection_delays, np.diff(each.boundaries)[1:], strict=False)
    ]
    return (
        f"{sum(delay is not None and delay <= steps / 20 for delay, steps in pairs)} of {len(pairs)}" if pairs else "-"
    )


def steps_to_mean(result: "clrl.Result") -> float:
    reached = np.flatnonzero(result.scores.mean(1) >= 0.7)
    return result.boundaries[reached[0]] if len(reached) else np.inf


FINAL = {"Final": mean("final_performance"), "By seed": by_seed}
DETECTION = {
    "Found within 5%": found_soon,
    "Delay": mean("detection_delay", ",.0f"),
    "Missed": mean("missed_boundaries", ".1f"),
    "False alarms": mean("false_alarms", ".1f"),
    "Recognition": mean("recognition_accuracy", ".2f"),
}
ROUTING = {"Routing accuracy": mean("routing_accuracy"), "Routing fitness": mean("routing_fitness")}
ONLINE = {"Online": mean("online_performance"), "Steps to recover": mean("recovery_steps", ",.0f")}
SAVING: dict[str, Column] = {
    "Thousand steps to 0.7": lambda results: f"{np.mean(list(map(steps_to_mean, results))) / 1000:,.0f}",
    "By seed": lambda results: " ".join(f"{steps_to_mean(result) / 1000:.0f}" for result in results),
    "Final": mean("final_performance"),
}
TOLD = ["default told=boundaries", "default told=nothing", "ewc told=nothing", "expert-gate told=nothing"]
DRIFTS = [f"drift-{kind}" for kind in ("sudden", "gradual", "incremental", "recurring")]
ORDERS = [
    "",
    "order=random patience=null",
    "patience=null",
    "order=random",
    "order=diversity",
    "order=information-gain",
]
TABLES: dict[str, tuple[list[tuple[str, str]], dict[str, Column]]] = {
    "told": ([("mixed", agent) for agent in TOLD], FINAL | DETECTION | ROUTING),
    "conflict": (
        [("conflict", each) for each in ("default", "default task_input=false", "ewc", "ewc task_input=true")],
        FINAL,
    ),
    "drift": (
        [(each, agent) for each in DRIFTS for agent in ("default", "finetune detection.detector=none")],
        {"Final": mean("final_performance")} | ONLINE | DETECTION,
    ),
    "pool": ([("pool", f"default {order}".strip()) for order in ORDERS], SAVING),
}


def main(
    tables: Annotated[list[str], typer.Argument(help=", ".join(TABLES))],
    seeds: int = 5,
    first_seed: int = 0,
    jobs: int = 1,
    out: Annotated[Path | None, typer.Option(help="Keep the runs here.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        for name in tables:
            rows, columns = TABLES[name]
            runs = [
                [
                    # These tables need no evaluation between the boundaries.
                    pool.submit(
                        train, sequence, f"{agent} evaluation.curve_points=0", seed, False, folder / f"seed-{seed}"
                    )
                    for seed in range(first_seed, first_seed + seeds)
                ]
                for k, (sequence, agent) in enumerate(rows)
                for folder in [Path(out or scratch, f"{name}-{k}")]
            ]
            print(f"| Sequence | Agent | {' | '.join(columns)} |\n" + "|---" * (len(columns) + 2) + "|")
            for (sequence, agent), futures in zip(rows, runs, strict=True):
                results = [future.result() for future in futures]
                print(
                    f"| `{sequence}` | `{agent}` | {' | '.join(cell(results) for cell in columns.values())} |",
                    flush=True,
                )
            print()


if __name__ == "__main__":
    typer.run(main)
