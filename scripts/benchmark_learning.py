"""How well agents learn a sequence, over seeds, as a Markdown table.

python scripts/benchmark_learning.py mixed finetune ewc "ewc ewc.strength=1000" --seeds 5
"""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import clrl
from clrl.config.resolve import parse_overrides
from clrl.experiment.folder import RunFolder
from clrl.experiment.history import History

METRICS = ("final_performance", "forgetting", "learning_transfer")


def train(sequence: str, agent: str, seed: int, reference: bool, out: Path) -> "clrl.Result":
    preset, *assignments = agent.split()
    overrides = parse_overrides(assignments)
    return clrl.train(sequence, preset, seed=seed, overrides=overrides, reference=reference, out=out, progress=False)


def speed_by_cycle(result: "clrl.Result") -> np.ndarray:
    """The mean score of the task in training, over each time through the tasks."""
    folder = RunFolder(result.path)
    life = History(folder.history_file, folder.read_config()).life()
    if None in life.trained:
        return np.array([np.nan])
    curves = [life.curves[task].between(*life.boundaries[row : row + 2]) for row, task in enumerate(life.trained)]
    areas = [np.trapezoid(curve.scores, curve.steps) / np.ptp(curve.steps) for curve in curves]
    return np.reshape(areas, (folder.read_config().sequence.cycles, -1)).mean(1)


def row(agent: str, results: "list[clrl.Result]") -> str:
    means = [np.mean(np.array([result.metrics[name] for result in results], float)) for name in METRICS]
    finals = np.array([result.scores[-1] for result in results])
    cells = [
        f"`{agent}`",
        *("-" if np.isnan(mean) else f"{mean:z.3f}" for mean in means),
        " ".join(f"{score:.2f}" for score in finals.mean(1)),
        " ".join(f"{score:.2f}" for score in finals.mean(0)),
        f"{finals.min():.2f}",
        f"{np.mean([result.seconds for result in results]):.0f}",
        " ".join(f"{result.returns[-1, -1]:.4g}" for result in results),
        " ".join(f"{speed:.2f}" for speed in np.mean([speed_by_cycle(result) for result in results], 0)),
    ]
    return f"| {' | '.join(cells)} |"


def main(
    sequence: str,
    agents: Annotated[list[str], typer.Argument(help="Each is a preset or file, then any KEY=VALUE settings.")],
    seeds: int = 5,
    first_seed: int = 0,
    reference: bool = False,
    jobs: int = 1,
    out: Annotated[Path | None, typer.Option(help="Keep the runs here.")] = None,
) -> None:
    print("| Agent | Final | Forgetting | Learning transfer | By seed | By task | Worst task | Seconds ", end="")
    print("| Last task's return by seed | Speed by cycle |\n" + "|---" * 10 + "|")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        runs = [
            [
                pool.submit(train, sequence, agent, seed, reference, Path(out or scratch, f"{k}", f"seed-{seed}"))
                for seed in range(first_seed, first_seed + seeds)
            ]
            for k, agent in enumerate(agents)
        ]
        for agent, futures in zip(agents, runs, strict=True):
            print(row(agent, [future.result() for future in futures]), flush=True)


if __name__ == "__main__":
    typer.run(main)
