"""clrl's speed beside its peers', on one core of a Linux machine. Needs the `peers` extra.

Each contestant runs in a process of its own. They take turns, and the median round counts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import peers
import typer

import clrl

TRAINING_STEPS = 2_000_000


def command(*arguments: str, **environment: str) -> tuple[float, float, str]:
    """The seconds, the peak megabytes and the output of one `clrl` command."""
    start, line = time.perf_counter(), [sys.executable, "-m", "clrl", *arguments]
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | environment
    ) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(line)} failed:\n{output}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def train(*arguments: str, **environment: str) -> tuple[float, float, str, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as out:
        measured = command("train", *arguments, "--out", out, **environment)
        return *measured, json.loads(Path(out, "results.json").read_text())


def clrl_training(task: str) -> tuple[float, float]:
    """Steps a second with evaluation, logging and checkpoints: of the run itself, and of the whole command."""
    settings = {"n_envs": peers.N_ENVS, "blank_inputs": True, **peers.WORKLOAD}
    assignments = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    seconds, _, _, results = train(task, "--agent=finetune", f"--steps={TRAINING_STEPS}", "--device=cpu", *assignments)
    return results["steps"] / results["seconds"], results["steps"] / seconds


def _stepping(envs: Any, dtype: type, seconds: float) -> float:
    actions = list(np.random.default_rng(0).integers(7, size=(1000, peers.N_ENVS)).astype(dtype))

    def chunk() -> None:
        for action in actions:
            envs.step(action)

    envs.reset()
    return peers.steps_per_second(chunk, len(actions) * peers.N_ENVS, seconds)


def clrl_stepping(task: str, seconds: float) -> float:
    return _stepping(clrl.envs.make_vec(task, peers.N_ENVS), np.int64, seconds)


def envpool_stepping(task: str, seconds: float) -> float:
    return _stepping(peers.make_pool(task), np.int32, seconds)


def alone(function: Any, *arguments: Any) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def one_round(task: str, seconds: float) -> dict[str, float]:
    run, whole_command = clrl_training(task)
    return {
        "Training: clrl": run,
        "Training: clrl, start-up included": whole_command,
        "Training: SBX on EnvPool": alone(peers.sbx_on_envpool, task, seconds),
        "Training: SB3 on EnvPool": alone(peers.sb3_on_envpool, task, seconds),
        "Training: SB3 on MiniGrid": alone(peers.sb3_on_minigrid, task, seconds),
        "Stepping: clrl": alone(clrl_stepping, task, seconds / 2),
        "Stepping: EnvPool": alone(envpool_stepping, task, seconds / 2),
    }


def main(task: str = "MiniGrid-DoorKey-8x8-v0", seconds: float = 8, rounds: int = 3) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    train("starter", "--steps=5000")
    wall, megabytes, output, results = train("starter", NUMBA_DEBUG_CACHE="1")
    print(f"starter: {results['metrics']['final_performance']:.3f} in {wall:.1f} s and {megabytes:.0f} MB")
    print(f"kernels on a second run: {output.count('data loaded')} loaded, {output.count('data saved')} compiled")
    print(f"clrl --help: {command('--help')[0]:.2f} s, clrl list: {command('list')[0]:.2f} s\n")

    measured = [one_round(task, seconds) for _ in range(rounds)]
    speeds = {name: median(each[name] for each in measured) for name in measured[0]}
    print(f"| {task} | Steps a second | clrl is faster by |\n|---|---|---|")
    for name, speed in speeds.items():
        ratio = "" if "clrl" in name else f"{speeds[name.partition(':')[0] + ': clrl'] / speed:.1f}x"
        print(f"| {name} | {round(speed, -2):,.0f} | {ratio} |")


if __name__ == "__main__":
    typer.run(main)
