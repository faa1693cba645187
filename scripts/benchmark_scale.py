"""Time, peak memory and disk as tasks and steps grow, and what saving a full replay buffer costs.

python3 scripts/run.py python scripts/benchmark_scale.py [AGENT:TASKS:STEPS]... [replay]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch
from check_kills import watching

import clrl
from clrl.agents.backends.replay import Replay
from clrl.envs import make_vec
from clrl.experiment.folder import RunFolder

KINDS = ("DoorKey-5x5", "LavaGapS6", "Unlock", "SimpleCrossingS9N1")
ROWS = [f"{agent}:{tasks}:200k" for agent in ("finetune", "default") for tasks in (10, 100)]
ROWS += ["finetune:10:2m", "replay"]


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def megabytes_in(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file()) / 1e6


def train(agent, n_tasks, steps, out):
    """Each task is 50 levels of one of four kinds. Times are by the clock, so that waiting for the disk counts."""
    tasks = [
        {"id": f"MiniGrid-{KINDS[k % len(KINDS)]}-v0", "name": f"task {k}", "levels": list(range(50 * k, 50 * k + 50))}
        for k in range(int(n_tasks))
    ]
    seconds = Counter()

    @contextmanager
    def timed(phase):
        began = time.perf_counter()
        yield
        seconds[phase] += time.perf_counter() - began

    with watching(timed), timed("all"):
        clrl.train(tasks, agent, steps=steps, out=out, progress=False)
    shares = [seconds["training"] + seconds["boundary"], seconds["evaluation"], seconds["checkpoint"]]
    cells = [
        f"`{agent}`",
        n_tasks,
        steps,
        f"{seconds['all']:,.0f} s",
        *(f"{each / seconds['all']:.0%}" for each in shares),
    ]
    print("|", " | ".join([*cells, f"{peak_megabytes():,.0f} MB", f"{megabytes_in(out):,.0f} MB"]), "|", flush=True)


def save_replay(out):
    """A buffer of 1 GiB of MiniGrid's views under random play, saved whole and then with a twentieth renewed."""
    envs, rng = make_vec("MiniGrid-DoorKey-8x8-v0", 4096), torch.Generator().manual_seed(0)
    rows = 2**30 // envs.reset()[0].nbytes
    replay, folder = Replay(rows, envs.num_envs), RunFolder(out)
    for share in 1, 0.05:
        for _ in range(int(share * rows / envs.num_envs)):
            step = envs.advance(torch.randint(7, (envs.num_envs,), generator=rng).numpy())
            replay._write({"observations": torch.from_numpy(step.reached)}, {"ends": step.terminated})
        before, began = peak_megabytes(), time.perf_counter()
        folder.save(folder.midway_file(0), replay.state_dict())
        print(
            f"{replay.nbytes / 1e6:,.0f} MB of views, {share:.0%} new: saved in {time.perf_counter() - began:.1f} s, "
            f"as {megabytes_in(out):,.0f} MB, with {peak_megabytes() - before:,.0f} MB more memory"
        )


if __name__ == "__main__":
    print(
        "| Agent | Tasks | Steps each | Time | Learning | Evaluation | Checkpoints | Peak memory | Disk |", flush=True
    )
    print("|---" * 9 + "|", flush=True)
    for row in sys.argv[1:] or ROWS:
        with tempfile.TemporaryDirectory() as folder:
            work, arguments = (save_replay, []) if row == "replay" else (train, row.split(":"))
            # A process for each, since the peak of one never falls.
            process = multiprocessing.get_context("spawn").Process(target=work, args=(*arguments, folder))
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(f"{row} failed")
