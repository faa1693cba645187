"""Episodes to scores. Evaluation has its own environments and random streams, so it never moves training."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from minigrid.minigrid_env import MiniGridEnv

from clrl.envs.making import make_env, make_simulator
from clrl.envs.seeds import evaluation_seeds
from clrl.envs.sequence import Evaluation, Task
from clrl.envs.spaces import TaskSpaces
from clrl.generators import Stream, generator, seeded_globals

# How many environments that run as themselves are kept for a task.
_PLAIN_WIDTH = 32

# From observations, uniforms and a state to a tuple of the actions first and the next state last.
Choose = Callable[[np.ndarray, np.ndarray, Any], tuple[Any, ...]]


class Episodes(NamedTuple):
    returns: list[float]
    success: float | None


class Evaluator:
    """Plays whole episodes of one task. Episode k has the same seed and random numbers every time."""

    def __init__(self, task: Task, settings: Evaluation, seed: int) -> None:
        self._settings, self._seed = settings, seed
        self._seeds = evaluation_seeds(task, settings.episodes)
        with seeded_globals(generator(seed, Stream.EVALUATION)):
            self._simulator = make_simulator(task, settings.episodes, settings.episodes, _PLAIN_WIDTH)

    @torch.no_grad()
    def play(self, choose: Choose, episodes: int | None = None) -> Episodes:
        simulator, seeds = self._simulator, self._seeds[:episodes]
        returns: list[float] = []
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
                np.full(len(playing), -1.0) if self._settings.deterministic else rng.random(simulator.size)[playing]
            )
            actions, *_, state = choose(simulator.observations.take(playing, 0), uniforms, state)
            if simulator.step(playing, actions):
                going = ~(simulator.terminated | simulator.truncated)[playing]
                playing, state = playing[going], None if state is None else state[going]
                if not len(playing):
                    return

    def close(self) -> None:
        self._simulator.close()


def find_score_range(task: Task, spaces: TaskSpaces) -> tuple[float, float] | None:
    """The returns that score 0 and 1: the task's own, MiniGrid's, or random play's and the id's threshold."""
    if task.score_range:
        return task.score_range
    with closing(make_env(task)) as env:
        if isinstance(env.unwrapped, MiniGridEnv):
            return float(env.unwrapped.reward_range[0]), float(env.unwrapped.reward_range[1])
        threshold = env.spec.reward_threshold if env.spec else None
    if threshold is None:
        return None

    def at_random(observations: np.ndarray, uniforms: np.ndarray, state: None) -> tuple[np.ndarray, None]:
        return (uniforms * spaces.n_actions).astype(np.int64), None

    with closing(Evaluator(task, Evaluation(episodes=_PLAIN_WIDTH), seed=0)) as evaluator:
        random_return = float(np.mean(evaluator.play(at_random).returns))
    return (random_return, float(threshold)) if random_return < threshold else None


def score(mean_return: float, score_range: tuple[float, float] | None) -> float:
    """NaN without a range."""
    worst, best = score_range or (np.nan, np.nan)
    return (mean_return - worst) / (best - worst)
