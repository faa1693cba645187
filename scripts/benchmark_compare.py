"""What `clrl compare` costs over plain runs, how long a large report takes, and its intervals beside SciPy's.

python scripts/benchmark_compare.py
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from scipy import stats

from clrl.experiment.folder import RunFolder
from clrl.report.statistics import interval

AGENTS, SEEDS, CORES = ("finetune", "ewc", "clone"), 4, 2


def clrl(*arguments: object) -> None:
    process = subprocess.run([sys.executable, "-m", "clrl", *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def train_in_loops(out: Path, options: list[str]) -> None:
    def loop(first: int) -> None:
        for agent, seed in product(AGENTS, range(first, SEEDS, CORES)):
            clrl("train", "starter", "--agent", agent, "--seed", seed, "--out", out / agent / f"seed-{seed}", *options)

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(loop, range(CORES)))


def last_scores(folder: Path) -> list[list[float]]:
    return [json.loads(file.read_bytes())["scores"][-1] for file in sorted(folder.glob("*/*/results.json"))]


def time_comparisons(scratch: Path, options: list[str]) -> None:
    agents = [word for agent in AGENTS for word in ("--agent", agent)]
    compare = ["compare", "starter", *agents, "--seeds", SEEDS, "--jobs", CORES, *options, "--out"]
    # Compiling the kernels is paid once, by whichever comes first.
    clrl("compare", "starter", *agents, "--seeds", 1, "--steps", "4k", "--no-reference", "--out", scratch / "warm")
    loops = seconds(lambda: train_in_loops(scratch / "loops", options))
    print(f"| Two loops of `clrl train` | {loops:.1f} s |", flush=True)
    for name, flags in ("plain", ["--no-reference"]), ("references", []):
        taken = seconds(lambda: clrl(*compare, scratch / name, *flags))  # noqa: B023
        assert last_scores(scratch / name) == last_scores(scratch / "loops")
        print(f"| `{' '.join(['clrl compare', *flags])}` | {taken:.1f} s, {taken / loops:.2f} times that |", flush=True)


def time_report(source: Path, out: Path, agents: int, seeds: int) -> None:
    """The runs are copies of the comparison's, under other names and seeds."""
    for agent, seed in product(range(agents), range(seeds)):
        real = RunFolder(source / AGENTS[agent % len(AGENTS)] / f"seed-{seed % SEEDS}")
        copy, config = RunFolder(out / f"agent-{agent}" / f"seed-{seed}"), real.read_config()
        shutil.copytree(real.path, copy.path, ignore=shutil.ignore_patterns("checkpoints", "tensorboard", "reference"))
        named = config.agent.model_copy(update={"name": f"agent-{agent}"})
        copy.write_config(config.model_copy(update={"agent": named, "seed": seed}))
    taken = seconds(lambda: clrl("report", out))
    megabytes = (out / "report.html").stat().st_size / 1e6
    print(f"| `clrl report` on {agents} agents by {seeds} seeds | {taken:.1f} s, {megabytes:.2f} MB |", flush=True)


def check_intervals(folder: Path) -> None:
    def iqm(sample: np.ndarray, axis: int) -> np.ndarray:
        return stats.trim_mean(sample, 0.25, axis=axis)

    gaps = []
    for metrics in json.loads((folder / "summary.json").read_bytes())["agents"].values():
        for found in (each for each in metrics.values() if each["low"] is not None):
            for statistic, prefix in (np.mean, ""), (iqm, "iqm_"):
                low, high = stats.bootstrap(
                    (found["values"],), statistic, method="percentile", rng=0
                ).confidence_interval
                gaps += [abs(low - found[f"{prefix}low"]), abs(high - found[f"{prefix}high"])]
    print(f"| Largest gap to `scipy.stats.bootstrap`, over {len(gaps) // 2} intervals | {max(gaps):.1g} |")


def measure_coverage(seeds: int, samples: int = 2000) -> None:
    ends = np.array([interval(sample) for sample in np.random.default_rng(0).normal(size=(samples, seeds))])
    print(f"| Intervals from {seeds} normal values that hold the true mean | {(ends.prod(1) < 0).mean():.0%} |")


def main(
    steps: Annotated[str | None, typer.Option(help="Per task, for a quick trial. By default, starter's own.")] = None,
    out: Annotated[Path | None, typer.Option(help="Keep the runs here. It must not exist yet.")] = None,
) -> None:
    print("| What | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = out or Path(temporary, "runs")
        scratch.mkdir(parents=True)
        time_comparisons(scratch, ["--steps", steps] if steps else [])
        for agents, seeds in (10, 20), (40, 5):
            time_report(scratch / "references", scratch / f"{agents}-agents", agents, seeds)
        check_intervals(scratch / "references")
    for seeds in (3, 5, 10):
        measure_coverage(seeds)


if __name__ == "__main__":
    typer.run(main)
