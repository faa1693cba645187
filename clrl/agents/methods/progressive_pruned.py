import torch
from torch import Tensor

from clrl.agents.columns import Column
from clrl.agents.methods.progressive import Progressive
from clrl.settings import NonNegative, Share


class ProgressivePruned(Progressive):
    """Progressive columns, shrunk by a group lasso (a reconstruction of recursive progressive networks, Ergun 2021).

    Every step shortens each unit's outgoing weights by `lasso`. When `prune_at` of the stretch is done, each layer
    loses its weakest units, up to `tolerance` of the sum of those lengths, and the rest of the stretch mends that.
    """

    idle_at_first = False
    lasso: NonNegative = 3e-4
    tolerance: Share = 0.15
    prune_at: Share = 0.7

    def start_task(self, task: int) -> None:
        super().start_task(task)
        # A task that returns has been pruned before.
        self.is_pruned = task < len(self.columns.sources)

    def _columns(self) -> list[Column]:
        return [side for side in self.learner.network.children() if isinstance(side, Column)]

    def after_step(self) -> None:
        for column in () if self.is_pruned else self._columns():
            for layer in column.tower.stack[1:]:
                shorten(layer.weight.data, self.lasso)

    def start_rollout(self) -> None:
        if self.learner.progress >= self.prune_at:
            self._prune()

    def end_task(self, task: int) -> None:
        self._prune()
        super().end_task(task)

    def _prune(self) -> None:
        if self.is_pruned:
            return
        for column in self._columns():
            for depth in reversed(range(len(column.tower.stack) - 1)):
                lengths, order = column.tower.stack[depth + 1].weight.data.norm(dim=1).sort(stable=True)
                # All are kept while none has been used, as when no reward has come yet.
                lost = int((lengths.cumsum(0) < self.tolerance * lengths.sum()).sum())
                column.keep_units(depth, order[lost:].sort().values)
        self.is_pruned = True
        self.learner.use(self.learner.network)


def shorten(rows: Tensor, amount: float) -> None:
    """The group lasso's proximal step."""
    rows.mul_(torch.relu(1 - amount / (rows.norm(dim=1, keepdim=True) + 1e-12)))
