"""Which task of a pool trains next (active task selection, Ruvolo and Eaton 2013)."""

import math
from contextlib import closing
from typing import Any

import numpy as np

from clrl.agents.agent import Agent
from clrl.agents.probing import trial
from clrl.agents.signatures import numbers
from clrl.config.run import RunConfig
from clrl.envs.sequence import Stretch
from clrl.envs.sources import OneTask
from clrl.envs.vec import TaskEnvs
from clrl.generators import Stream, generator

# Few, so that a probe's episodes are long enough to reach a reward.
_MOST_ENVS = 16


class Chooser:
    """`stretches` are in the order that they train, as far as that has been chosen. Each cycle's are a pool."""

    def __init__(self, config: RunConfig, agent: Agent, trained: list[int | None]) -> None:
        """`trained` are the tasks of the stretches that have begun."""
        self._config, self._agent, self._order = config, agent, config.sequence.order
        self.stretches = list(agent.schedule(config.sequence.stretches()))
        self._scores: dict[int, float] = {}
        self._information: Any = 1e-3
        for index, task in enumerate(trained if self._order != "fixed" else ()):
            self._move(task, index)

    def _pool(self, index: int) -> list[Stretch]:
        size = len(self._config.sequence.tasks)
        return self.stretches[index : (index // size + 1) * size]

    def _move(self, task: int | None, index: int) -> None:
        self.stretches.insert(index, self.stretches.pop(index + [each.task for each in self._pool(index)].index(task)))

    def choose(self, index: int) -> None:
        """Settle `stretches[index]`. Probes add to the agent's steps."""
        if self._order == "fixed" or self.stretches[index].task is None:
            return
        tasks = sorted({each.task for each in self._pool(index) if each.task is not None})
        # Shuffled, so that a tie never goes by the order of the list.
        tasks = generator(self._config.seed, Stream.ORDER, index).permutation(tasks).tolist()
        task = tasks[0] if self._order == "random" or len(tasks) == 1 else self._best(tasks, index)
        self._move(task, index)
        self._agent.admit(task)

    def _best(self, tasks: list[int], index: int) -> int:
        squares: dict[int, list[np.ndarray]] = {task: [] for task in tasks}
        kept = squares if self._order == "information-gain" else {}
        earlier, self._scores = self._scores, {task: self._probe(task, index, kept.get(task)) for task in tasks}
        if self._order == "diversity":
            return min(tasks, key=self._scores.__getitem__)
        if self._order == "learning-progress":
            # Where each score would be after rising again as it did over the last stretch.
            return max(tasks, key=lambda task: 2 * self._scores[task] - earlier.get(task, self._scores[task]))
        task = max(tasks, key=lambda task: information_gain(self._information, np.mean(squares[task], 0)))
        self._information = self._information + np.mean(squares[task], 0)
        return task

    def _probe(self, task: int, index: int, squares: list[np.ndarray] | None) -> float:
        """The score of the policy that the task would start from. `squares` collects its inputs' mean squares."""
        sequence, learner = self._config.sequence, self._agent.learner
        n_envs, adapter = min(learner.config.n_envs, _MOST_ENVS), learner.adapters[task]
        rng = generator(self._config.seed, Stream.PROBES, index, task)
        source = OneTask(sequence.distinct[task], task, n_envs, sequence.layouts, rng, adapter.facts, adapter)
        with closing(TaskEnvs(source)) as envs:
            envs.reset()
            learner.envs = envs
            paid = trial(
                learner,
                self._agent.network(task),
                math.ceil(sequence.probe_steps / n_envs),
                None
                if squares is None
                else lambda played: squares.append(np.square(numbers(played.observations)).mean(0)),
            )
        worst, best = adapter.facts.score_range or (0, 1)
        return (paid - worst) / (best - worst)

    def state_dict(self) -> dict[str, Any]:
        return {"scores": self._scores, "information": self._information}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._scores, self._information = state["scores"], state["information"]


def information_gain(known: np.ndarray, new: np.ndarray) -> float:
    """In nats, about the weights of a linear model whose diagonal precision is `known`, from data with `new`."""
    return float(np.log1p(new / known).sum() / 2)
