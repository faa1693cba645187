"""Methods that keep states of each task: within what budget, which ones, and which of them to recall."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from clrl.agents import selection
from clrl.agents.batch import Batch, Outputs
from clrl.agents.distillation import Rehearsal, in_parts, labelled
from clrl.agents.memory import Reservoir, TaskMemory
from clrl.agents.method import Method
from clrl.errors import InputError
from clrl.settings import Count, NonNegative

_WATCHED = 1024


class Keeper(Method):
    """Samples each stretch's states, and at its end adds them to `kept`: at most `memory` rows and `max_bytes`."""

    idle_at_first = True
    states_per_task: Count = 10_000
    memory: Count = 50_000
    max_bytes: Count = 2**28
    keep: Literal["balanced", "reservoir", "herding", "clusters"] = "balanced"

    def setup(self) -> None:
        space, n_tasks = self.learner.spaces.observation_space, len(self.learner.task_names)
        # With room for whatever is stored beside a state.
        least = n_tasks * self._states_per_row() * (space.low.nbytes + 2**12)
        if self.max_bytes < least or self.memory < n_tasks * self._states_per_row():
            raise InputError(
                f"{self.name}: the memory cannot hold something of each of the {n_tasks} tasks. That takes a "
                f"`memory` of {n_tasks * self._states_per_row():,} and `max_bytes` of {least:,}"
            )
        wanted = self.memory if self.keep == "reservoir" else self.states_per_task
        self.visited = Reservoir(min(wanted, self.max_bytes // space.low.nbytes))
        self.kept = TaskMemory(self.memory // self._states_per_row(), self.max_bytes, evenly=self.keep != "reservoir")

    def _states_per_row(self) -> int:
        return 1

    def start_task(self, task: int) -> None:
        # A task that comes round again must be free to improve.
        self.kept.forget(task)

    def observe(self, transitions: Batch) -> None:
        states = transitions.states()
        if self.keep == "clusters":
            states.times = torch.full_like(states.tasks, self.learner.steps)
        self.visited.add(states, self.learner.rng)

    def end_task(self, task: int) -> None:
        seen, states = self.visited.seen, self.visited.take()
        rows = self.label(states.states())
        if self.keep != "balanced":
            rows.keys = torch.tensor(self._keys(states, seen), dtype=torch.float32, device=self.learner.device)
        self.kept.store(rows, self.learner.rng)

    def _keys(self, states: Batch, seen: int) -> np.ndarray:
        """The lower a state's key, the longer it is kept."""
        rng = self.learner.rng
        if self.keep == "reservoir":
            # The lowest keys of all that were seen, had each drawn one.
            return rng.permutation(np.cumsum(rng.exponential(size=len(states)) / (seen - np.arange(len(states)))))
        features = in_parts(self.learner.network.features, states).cpu().numpy()
        if self.keep == "herding":
            return selection.herding(features, math.ceil(self.memory / (len(self.kept.tasks) + 1)))
        return selection.clusters(features, states.times.cpu().numpy(), rng)

    def label(self, states: Batch) -> Batch:
        """The rows to store for these states of the task that just ended."""
        return states

    def stored_bytes(self) -> int:
        return self.kept.nbytes


class StoredRehearsal(Keeper, Rehearsal):
    """Rehearses kept states. `similarity` weighs a loss on how unlike their features have become to the stored ones."""

    recall: Literal["uniform", "interfered"] = "uniform"
    similarity: NonNegative = 0.0

    def setup(self) -> None:
        super().setup()
        self.watched: Batch | None = None
        self.hurt: Batch | None = None

    def start_task(self, task: int) -> None:
        super().start_task(task)
        self.watched = self.hurt = None

    def label(self, states: Batch) -> Batch:
        rows = labelled(self.learner, states)
        if self.similarity:
            rows.features = in_parts(self.learner.network.features, states)
        return rows

    def rehearsed(self) -> Batch | None:
        return self.kept.rows

    @torch.no_grad()
    def start_rollout(self) -> None:
        """With `recall: interfered`, find the states that the last update hurt most (AdaER, Li 2024)."""
        if self.recall == "uniform" or self.kept.rows is None:
            return
        if self.watched is not None:
            harm = self._divergences(self.watched) - self.watched.divergences
            self.hurt = self.watched[harm.topk(_WATCHED // 8).indices.cpu().numpy()]
        self.watched = self.kept.rows.sample(_WATCHED, self.learner.rng)
        self.watched.divergences = self._divergences(self.watched)

    def _divergences(self, rows: Batch) -> Tensor:
        return self.learner.distribution.divergences(rows.targets, self.learner.logits(rows))

    def batch(self, minibatch: Batch) -> Batch | None:
        if self.hurt is None or self.kept.rows is None:
            return super().batch(minibatch)
        half, rng = self.batch_size // 2, self.learner.rng
        return Batch.join([self.kept.rows.sample(self.batch_size - half, rng), self.hurt.sample(half, rng)])

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        loss = self.mismatch(batch, outputs.logits)
        if self.similarity:
            return loss + self.similarity * (1 - kernel_alignment(batch.features, self.learner.network.features(batch)))
        return loss

    def mismatch(self, batch: Batch, logits: Tensor) -> Tensor:
        return self.strength * self.learner.divergence(batch.targets, logits)


def kernel_alignment(first: Tensor, second: Tensor) -> Tensor:
    """Linear CKA (Kornblith 2019): 1 if the rows of the two relate to each other in the same way."""
    first, second = first - first.mean(0), second - second.mean(0)
    own = (first.T @ first).square().sum() * (second.T @ second).square().sum()
    return (first.T @ second).square().sum() / (own + 1e-12).sqrt()
