"""Playing a policy's episodes. Evaluation has its own environments and random streams, so it never moves training."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from minigrid.minigrid_env import MiniGridEnv

from clrl.envs.adapters import Adapter
from clrl.envs.catalogue import SCORE_RANGES
from clrl.envs.drift import slide
from clrl.envs.inspection import inspect_task, measure_task
from clrl.envs.making import make_env, make_simulator
from clrl.envs.seeds import evaluation_seeds
from clrl.envs.sequence import Evaluation, Sequence, Task
from clrl.envs.sources import as_met
from clrl.envs.spaces import TaskFacts, TaskSpaces
from clrl.envs.trials import random_actions
from clrl.errors import InputError
from clrl.generators import Stream, generator, seeded_globals
from clrl.settings import blaming

# How many environments that run as themselves are kept for a task.
_PLAIN_WIDTH = 32
_STARTS_COMPARED = 16

# From observations, uniforms and a state to a tuple of the actions first and the next state last.
Choose = Callable[[np.ndarray, np.ndarray, Any], tuple[Any, ...]]


class Episodes(NamedTuple):
    returns: list[float]
    success: float | None


class Evaluator:
    """Plays whole episodes of one task. Episode k has the same seed and random numbers every time.

    `final_states` are what the policy kept at the end of each episode of the last play, if it keeps anything.
    """

    def __init__(self, task: Task, settings: Evaluation, seed: int, adapter: Adapter | None = None) -> None:
        self._settings, self._seed = settings, seed
        self._seeds = evaluation_seeds(task, settings.episodes)
        with seeded_globals(generator(seed, Stream.EVALUATION)):
            simulator = make_simulator(task, settings.episodes, settings.episodes, _PLAIN_WIDTH)
        self._simulator = as_met(simulator, task, adapter.facts if adapter else None, adapter)
        self.holds_environments = simulator.has_infos
        self.final_states: list[np.ndarray] = []

    @torch.no_grad()
    def play(self, choose: Choose, episodes: int | None = None) -> Episodes:
        simulator, seeds = self._simulator, self._seeds[:episodes]
        returns: list[float] = []
        self.final_states = []
        successes: list[float | None] = []
        with seeded_globals(generator(self._seed, Stream.EVALUATION)):
            for first in range(0, len(seeds), simulator.size):
                batch = seeds[first : first + simulator.size]
                self._play_together(choose, batch, generator(self._seed, Stream.EVALUATION, first))
                returns += simulator.returns[: len(batch)].tolist()
                successes += map(simulator.success, range(len(batch)))
        if all(success is None for success in successes):
            return Episodes(returns, None)
        return Episodes(returns, sum(filter(None, successes)) / len(successes))

    def _play_together(self, choose: Choose, seeds: list[int], rng: np.random.Generator) -> None:
        simulator, playing, state = self._simulator, np.arange(len(seeds)), None
        simulator.start(range(len(seeds)), seeds)
        for _ in range(self._settings.max_episode_steps):
            uniforms = (
                np.full(len(playing), -1.0)
                if self._settings.deterministic
                else rng.random(simulator.size).take(playing)
            )
            actions, *_, state = choose(simulator.observations.take(playing, 0), uniforms, state)
            if simulator.step(playing, actions):
                going = ~(simulator.terminated | simulator.truncated)[playing]
                self.final_states += [] if state is None else list(state[~going])
                playing, state = playing[going], None if state is None else state[going]
                if not len(playing):
                    return
        self.final_states += [] if state is None else list(state)

    def close(self) -> None:
        self._simulator.close()


def find_facts(task: Task) -> TaskFacts:
    with seeded_globals(generator(0, Stream.GLOBAL)):
        facts = measure_task(task)
        with blaming(f"task {task.label}"):
            likenesses = _find_likenesses(task, facts)
        found = {"score_range": find_score_range(task, facts.spaces), "likenesses": likenesses}
        return TaskFacts.model_validate(dict(facts) | found)


def _find_likenesses(task: Task, facts: TaskFacts) -> tuple[str, ...]:
    """Digests of which environment it is and of how its episodes start. On the way, its changes are checked."""
    with closing(make_simulator(task.model_copy(update={"workers": 0}), 1, 0)) as simulator:
        as_met(simulator, task, facts)
        env, starts = simulator.envs[0].unwrapped, list[bytes]()
        for seed in range(_STARTS_COMPARED):
            simulator.start([0], [seed])
            starts += simulator.observations.tobytes(), simulator.features.tobytes()
    name = env.spec.id if env.spec else type(env).__qualname__
    return tuple(hashlib.sha256(each).hexdigest()[:8] for each in (name.encode(), b"".join(starts)))


def check_drifts(sequence: Sequence, facts: Mapping[str, TaskFacts]) -> None:
    """Make every task that one passes through as it slides into another."""
    tasks, stretches = sequence.distinct, sequence.stretches()
    pairs = {
        (each.drift[0], each.task or 0) for each in stretches if each.drift and each.drift[1].kind == "incremental"
    }
    for before, after in ((tasks[first], tasks[second]) for first, second in sorted(pairs)):
        with blaming(f"incremental drift from {before.label} to {after.label}"):
            for stage, _ in groupby(slide(before, after)):
                # Whether physics have an effect is known from the two ends.
                if inspect_task(stage.model_copy(update={"physics": {}})) != facts[after.label].spaces:
                    raise InputError("its observations or actions change on the way")


def find_score_range(task: Task, spaces: TaskSpaces) -> tuple[float, float] | None:
    """The returns that score 0 and 1: the task's own, a known pair, or random play's and the id's threshold."""
    task = task.model_copy(update={"noise": None})
    if task.scored_by == "success" and _play_at_random(task, spaces, 1).success is None:
        raise InputError(f"task {task.label}: it is scored by success, and its `info` has no `is_success` or `success`")
    if task.score_range or task.id in SCORE_RANGES:
        return task.score_range or SCORE_RANGES[str(task.id)]
    if task.scored_by == "success":
        return None
    with closing(make_env(task)) as env:
        if isinstance(env.unwrapped, MiniGridEnv):
            return float(env.unwrapped.reward_range[0]), float(env.unwrapped.reward_range[1])
        threshold = env.spec.reward_threshold if env.spec else None
    if threshold is None:
        return None
    random_return = float(np.mean(_play_at_random(task, spaces, _PLAIN_WIDTH).returns))
    return (random_return, float(threshold)) if random_return < threshold else None


def _play_at_random(task: Task, spaces: TaskSpaces, episodes: int) -> Episodes:
    rng = np.random.default_rng(0)

    def choose(observations: np.ndarray, uniforms: np.ndarray, state: None) -> tuple[np.ndarray, None]:
        if spaces.continuous:
            return random_actions(spaces, len(uniforms), rng), None
        return (uniforms * spaces.n_actions).astype(np.int64), None

    with closing(Evaluator(task, Evaluation(episodes=episodes), seed=0)) as evaluator:
        return evaluator.play(choose)
