import copy

import torch
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.distillation import fit, labelled
from clrl.agents.memory import Reservoir, TaskMemory
from clrl.agents.method import Method
from clrl.agents.networks import Network, frozen_copy
from clrl.settings import Count, Positive


class Chain(Method):
    """Variational policy chaining: one network, refitted after each task (a reconstruction of Doyle 2019).

    The learner's network starts each task as the chain and ends it as the posterior. The chain is then
    fitted to the posterior on the task's states, and to its own prior self on those of earlier tasks.
    """

    role = "networks"
    fit_steps: Count = 1000
    batch_size: Count = 256
    learning_rate: Positive = 2e-3
    states_per_task: Count = 10_000
    memory: Count = 50_000

    def setup(self) -> None:
        self.visited = Reservoir(self.states_per_task)
        self.kept = TaskMemory(self.memory)
        self.prior: Network | None = None
        self.training: int | None = None

    def start_task(self, task: int) -> None:
        self.kept.forget(task)
        self.prior, self.training = frozen_copy(self.learner.network), task

    def network(self, task: int) -> Network | None:
        return None if task == self.training else self.prior

    def observe(self, transitions: Batch) -> None:
        self.visited.add(transitions.states(), self.learner.rng)

    def end_task(self, task: int) -> None:
        new = labelled(self.learner, self.visited.take())
        if self.kept.rows is not None:
            self._link(new, labelled(self.learner, self.kept.rows, self.prior))
        self.kept.store(new.states(), self.learner.rng)
        self.prior = self.training = None

    def _link(self, new: Batch, earlier: Batch) -> None:
        learner, chain = self.learner, copy.deepcopy(self.prior)
        assert chain is not None
        both = Batch.join([new, earlier])

        def divergence(states: Batch) -> Tensor:
            return learner.divergence(states.targets, learner.logits(states, chain))

        actor = chain.actor.requires_grad_()
        fit(actor, lambda: divergence(both.sample(self.batch_size, learner.rng)), self.fit_steps, self.learning_rate)
        learner.network.actor.load_state_dict(actor.state_dict())
        with torch.no_grad():
            learner.log("chain/divergence_from_posterior", divergence(new))
            learner.log("chain/divergence_from_prior", divergence(earlier))

    def stored_bytes(self) -> int:
        return self.kept.nbytes
