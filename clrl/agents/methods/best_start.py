import numpy as np

from clrl.agents.method import Method
from clrl.agents.networks import Network, frozen_copy
from clrl.agents.probing import probe
from clrl.settings import Count, Share


class BestStart(Method):
    """Try the latest earlier networks on each new task, and go on from the one that does best."""

    idle_at_first = True
    role = "weights"
    snapshots: Count = 4
    probe_share: Share = 0.04

    def setup(self) -> None:
        self.kept: dict[int, Network] = {}

    def start_task(self, task: int) -> None:
        # Latest first, so that a tie changes nothing.
        origins, candidates = list(self.kept)[::-1], list(self.kept.values())[::-1]
        if len(candidates) > 1:
            best = int(np.argmax(probe(self.learner, [self.learner.network, *candidates[1:]], self.probe_share)))
            if best:
                self.learner.network.load_state_dict(candidates[best].state_dict())
            self.learner.log("best-start/task", origins[best] + 1)

    def end_task(self, task: int) -> None:
        self.kept.pop(task, None)
        self.kept[task] = frozen_copy(self.learner.network)
        self.kept = dict(list(self.kept.items())[-self.snapshots :])
