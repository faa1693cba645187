"""The evaluators of a run's tasks, kept open from one use to the next as far as memory allows."""

import numpy as np

from clrl.agents.backends.policy import Policy
from clrl.agents.routing import Routed
from clrl.config.run import RunConfig
from clrl.envs.adapters import Adapter
from clrl.evaluation import Evaluator
from clrl.experiment.scoring import score
from clrl.streams import Routing

# Of those that hold dozens of real environments each. The rest hold little more than a few arrays.
_MOST_HEAVY = 16


class Evaluators:
    def __init__(self, config: RunConfig, adapters: list[Adapter]) -> None:
        self._config, self._tasks, self._adapters = config, config.sequence.distinct, adapters
        self._open: dict[int, Evaluator] = {}

    def __getitem__(self, task: int) -> Evaluator:
        sequence, seed = self._config.sequence, self._config.seed
        evaluator = self._open.pop(task, None)
        self._open[task] = evaluator or Evaluator(self._tasks[task], sequence.evaluation, seed, self._adapters[task])
        heavy = [each for each, evaluator in self._open.items() if evaluator.holds_environments]
        for least_recent in heavy[:-_MOST_HEAVY]:
            self._open.pop(least_recent).close()
        return self._open[task]

    def judge_routing(self, task: int, routed: Routed) -> Routing:
        """Right after `routed` has played the task."""
        evaluator, adapter = self[task], self._adapters[task]
        episodes = np.bincount(routed.routes(np.array(evaluator.final_states)), minlength=len(routed.experts))
        played = (evaluator.play(Policy(expert, adapter).player()) for expert in routed.experts)
        return Routing(episodes.tolist(), [score(*each, self._tasks[task], adapter.facts) for each in played])

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()
