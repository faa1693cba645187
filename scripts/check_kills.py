"""Kill runs with SIGKILL at random moments, and check that each ends with the bits of an unbroken run.

    python3 scripts/run.py python scripts/check_kills.py [--kills 100] [--seed 0] [--case NAME]...

The MuJoCo cases need `pip install ".[mujoco]"`.
"""

import argparse
import json
import mmap
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from statistics import median
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import clrl
from clrl.agents import Agent
from clrl.envs.trail import Trail
from clrl.evaluation import Evaluator
from clrl.experiment import checkpoint, loop
from clrl.experiment.board import Board
from clrl.experiment.folder import RunFolder

PHASES = {
    "training": [(Agent, "learn_rollout")],
    "evaluation": [(Evaluator, "play")],
    "checkpoint": [(RunFolder, "save")],
    "boundary": [(Agent, "start"), (Agent, "end")],
    "resuming": [(Board, "rewrite"), (Trail, "load_state_dict")],
}
ELSEWHERE = "elsewhere"


class Walk(gym.Env):
    """A user's own environment, with chance in its steps."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (2,)), gym.spaces.Discrete(3)

    def __init__(self, goal=3.0):
        self.goal = goal

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.normal(), 0
        return self.observe(), {}

    def observe(self):
        return np.array([self.place, self.steps / 30], np.float32)

    def step(self, action):
        self.place, self.steps = self.place + int(action) - 1 + self.np_random.normal(0, 0.3), self.steps + 1
        won = abs(self.place - self.goal) < 0.5
        return self.observe(), float(won), won, self.steps == 30, {}


class Restless(Walk):
    """Does not follow from its seed."""

    def observe(self):
        return super().observe() + np.float32(random.SystemRandom().gauss(0, 0.01))


def walks(kind="Walk", **more):
    make = f"check_kills:{kind}"
    return [
        {"name": f"to {goal}", "make": make, "kwargs": {"goal": goal}, "score_range": [0, 1], **more}
        for goal in (3, -3)
    ]


def physics(name, key, values, **more):
    return [{"id": name, "name": f"{key} {each}", "physics": {key: each}, **more} for each in values]


GRIDS = ["MiniGrid-DoorKey-5x5-v0", "MiniGrid-Dynamic-Obstacles-5x5-v0", "MiniGrid-LavaGapS5-v0"]
POLES, PENDULUMS = physics("CartPole-v1", "length", (0.5, 1)), physics("Pendulum-v1", "g", (10, 5))
HOPPERS = physics("Hopper-v5", "model.opt.gravity", ([0, 0, -9.81], [0, 0, -5]), workers=0)
DQN, SAC, LSTM = {"algorithm": "dqn"}, {"algorithm": "sac", "gradient_steps": 4}, {"algorithm": "recurrent-ppo"}
# Tasks, steps for each, agent, overrides.
CASES = {
    "default": (GRIDS, 20_000, "default", {}),
    "ewc, in cycles": (GRIDS[:2], 20_000, "ewc", {"cycles": 2}),
    "progressive": (GRIDS, 20_000, "progressive", {}),
    "skills, dqn": (GRIDS, 6000, "skills", DQN),
    "packnet": (GRIDS, 20_000, "packnet", {}),
    "generative-replay": (GRIDS, 12_000, "generative-replay", {"generative-replay.fit_steps": 40}),
    "sler": (GRIDS, 12_000, "sler", {"sler.fit_steps": 40}),
    "multitask": (GRIDS, 20_000, "multitask", {}),
    "clear": (GRIDS[:2], 16_000, "clear", {}),
    "recurrent": (GRIDS[:2], 12_000, "clone", LSTM),
    "dqn, kept buffer": (POLES, 6000, "si", DQN | {"replay_at_boundary": "keep", "buffer_size": 4000}),
    "pixels": (GRIDS[:2], 1500, "clone", {"pixels": True, "n_envs": 8, "n_steps": 16, "n_epochs": 1}),
    "sac": (PENDULUMS, 2400, "clone", SAC),
    "MuJoCo, ppo": (HOPPERS, 4000, "online-ewc", {"n_steps": 32}),
    "MuJoCo, sac": (HOPPERS, 1800, "l2", SAC | {"policy_kwargs.net_arch": [32]}),
    "own environment, workers": (walks(workers=1), 6000, "agem", {}),
    "own environment, no replay": (walks("Restless"), 8000, "finetune", LSTM),
    "told boundaries, noise": (GRIDS, 16_000, "expert-gate", {"told": "boundaries", "noise.sticky_actions": 0.1}),
    "told nothing, gradual": (GRIDS, 40_000, "default", {"told": "nothing", "drift": "gradual"}),
    "incremental drift, noise": (POLES, 6000, "clone", DQN | {"drift": "incremental", "noise.observations": 0.1}),
    "chosen order": (GRIDS, 30_000, "clone", {"order": "learning-progress", "move_on_at": 0.5}),
}


def train(case, out):
    tasks, steps, agent, overrides = CASES[case]
    brief = {"evaluation.episodes": 16, "evaluation.curve_points": 3, "evaluation.max_episode_steps": 100}
    with patch.object(Board, "draw"):
        clrl.train(tasks, agent, steps=steps, out=out, overrides=brief | overrides, device="cpu", progress=False)


@contextmanager
def watching(enter):
    """Runs each phase inside the context `enter(phase)`."""

    def watched(phase, original):
        @wraps(original)
        def call(*args, **kwargs):
            with enter(phase):
                return original(*args, **kwargs)

        return call

    with ExitStack() as patches:
        for phase, places in PHASES.items():
            for owner, name in places:
                patches.enter_context(patch.object(owner, name, watched(phase, getattr(owner, name))))
        yield


def live(case, out, marker, aim, rollouts, checkpoint_seconds):
    """Train, keep the present phase in the file `marker`, and say when `aim` begins after so many rollouts."""
    loop.CHECKPOINT_SECONDS, entered, has_said = checkpoint_seconds, Counter(), False

    @contextmanager
    def enter(phase):
        nonlocal has_said
        entered[phase] += 1
        if phase == aim and entered["training"] >= rollouts and not has_said:
            has_said = True
            print(flush=True)
        before, shared[:] = shared[:], phase.ljust(len(shared)).encode()
        yield
        shared[:] = before

    with Path(marker).open("r+b") as file, mmap.mmap(file.fileno(), 0) as shared, watching(enter):
        train(case, out)


def kill_once(case, out, aim, seconds, rollouts, rng):
    """The phase that the run died in, or None if it finished first."""
    marker = out.with_suffix(".phase")
    marker.write_text(ELSEWHERE.ljust(16))
    # Now and then no checkpoint falls inside a stretch, so that the run goes on from a boundary.
    intervals = [0.01, 0.1] if aim == "checkpoint" or "no replay" in case else [0.01, 0.1, 0.1, 30]
    plan = case, str(out), str(marker), aim, rollouts, rng.choice(intervals)
    with subprocess.Popen([sys.executable, __file__, "--live", json.dumps(plan)], stdout=subprocess.PIPE) as process:
        if process.stdout.readline():
            time.sleep(rng.uniform(0, seconds))
            process.kill()
        elif process.wait():
            raise AssertionError(f"{case}: the run failed")
    return None if RunFolder(out).results_file.exists() else marker.read_text().strip()


def curves(run):
    folders = {file.parent for file in RunFolder(run).tensorboard.rglob("events.*")}
    loaded = {each.name: EventAccumulator(str(each), {"scalars": 0}, purge_orphaned_data=False) for each in folders}
    return {
        (name, tag): [(point.step, point.value) for point in events.Scalars(tag)]
        for name, events in loaded.items()
        for tag in events.Reload().Tags()["scalars"]
    }


def outcome(run):
    """All but what follows the clock: times, and the training curves, to which each checkpoint adds a point."""
    folder = RunFolder(run)
    results = json.loads(folder.results_file.read_bytes()) | {"seconds": None}
    files = map(folder.boundary_file, range(len(results["boundaries"])))
    agents = [checkpoint.encode(checkpoint.read(file, torch.device("cpu"))["agent"]) for file in files]
    scores = {key: points for key, points in curves(run).items() if "score" in key[1] or "metrics/" in key[1]}
    return {"results": results, "agents": agents, "curves": scores}


def check(case, run, whole):
    """Returns how many episodes the run had to start again."""
    for (_, tag), points in curves(run).items():
        steps = [step for step, _ in points]
        assert steps == sorted(set(steps)), f"{case}: the curve {tag} doubles back"
    found = outcome(run)
    differing = [key for key in found if found[key] != whole[key]]
    assert not differing or "no replay" in case, f"{case}: its {differing} differ from the unbroken run's"
    return found["results"]["restarted_episodes"]


def try_case(case, aims, folder, rng):
    """Kills one run after another, once for each of `aims`. Returns the phases that they died in."""
    durations = defaultdict(list)

    @contextmanager
    def timed(phase):
        began = time.perf_counter()
        yield
        durations[phase].append(time.perf_counter() - began)

    with watching(timed):
        train(case, folder / "whole")
    whole, deaths, runs, restarted = outcome(folder / "whole"), [], 0, 0
    while len(deaths) < len(aims):
        run, runs = folder / f"run-{runs}", runs + 1
        while len(deaths) < len(aims):
            aim = aims[len(deaths)]
            rollouts = 0 if aim == "resuming" else rng.randint(1, len(durations["training"]) // 3)
            if not (phase := kill_once(case, run, aim, median(durations[aim]), rollouts, rng)):
                break
            deaths.append(phase)
        train(case, run)
        restarted += check(case, run, whole)
    assert bool(restarted) == ("no replay" in case), f"{case}: {restarted} episodes started again"
    return deaths


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--live", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.live:
        return live(*options.live)
    rng, cases, total = random.Random(options.seed), options.case or list(CASES), Counter()
    for number, case in enumerate(cases):
        count = len(range(number, options.kills, len(cases)))
        # A run must have been killed once before it can be killed while it resumes.
        aims = ["training", *(rng.sample(list(PHASES)[1:], 4) + list(PHASES) * count)][:count]
        with tempfile.TemporaryDirectory() as folder:
            total.update(deaths := try_case(case, aims, Path(folder), rng))
        print(f"{case}: as it should be after kills in {', '.join(deaths)}", flush=True)
    print(f"{total.total()} kills:", ", ".join(f"{count} in {phase}" for phase, count in total.most_common()))


if __name__ == "__main__":
    main()
