import torch
from torch import Tensor

from clrl.agents.batch import Batch, Outputs
from clrl.agents.memory import Reservoir, TaskMemory
from clrl.agents.method import Method
from clrl.settings import Count, NonNegative


class Clone(Method):
    """Keep states of each task with the policy's outputs, and stay close to them (ClonEx, Wołczyk 2022)."""

    role = "protection"
    strength: NonNegative = 1.0
    batch_size: Count = 256
    states_per_task: Count = 10_000
    memory: Count = 50_000

    def setup(self) -> None:
        self.visited = Reservoir(self.states_per_task)
        self.kept = TaskMemory(self.memory)

    def start_task(self, task: int) -> None:
        # A task that comes round again must be free to improve.
        self.kept.forget(task)

    def observe(self, transitions: Batch) -> None:
        self.visited.add(transitions.states(), self.learner.rng)

    @torch.no_grad()
    def end_task(self, task: int) -> None:
        states = self.visited.take()
        states.targets = self.learner.logits(states)
        self.kept.store(states, self.learner.rng)

    def batch(self, minibatch: Batch) -> Batch | None:
        return self.kept.sample(self.batch_size, self.learner.rng)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        return self.strength * self.learner.divergence(batch.targets, outputs.logits)

    def stored_bytes(self) -> int:
        return self.kept.nbytes
