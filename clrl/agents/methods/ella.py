from typing import Annotated

from pydantic import Field
from torch import Tensor

from clrl.agents.basis import Basis
from clrl.agents.batch import Batch
from clrl.agents.fisher import fisher_information
from clrl.agents.isolation import Isolation
from clrl.agents.memory import Recent
from clrl.settings import Count, NonNegative, Positive


class ELLA(Isolation):
    """Each task's policy is a sparse mix of `bases` shared ones, refitted under each task's curvature (Bou Ammar 2014).

    The curvature is the Fisher information over its mean, plus `damping`.
    """

    bases: Annotated[Count, Field(le=32)] = 5
    sparsity: NonNegative = 0.001
    damping: Positive = 3e-5
    fisher_states: Count = 4096

    def setup(self) -> None:
        super().setup()
        self.basis = Basis(self.learner.policy_weights, self.bases, self.sparsity)
        self.recent = Recent(self.fisher_states)

    def weights_of(self, task: int) -> Tensor:
        return self.basis.columns @ self.own[task]

    def observe(self, transitions: Batch) -> None:
        self.recent.add(transitions.states())

    def end_task(self, task: int) -> None:
        weights = self.learner.policy_weights
        fisher = fisher_information(self.learner.network, self.recent.take())[: len(weights)]
        self.own[task] = self.basis.add(weights, fisher / (fisher.mean() + 1e-30) + self.damping)
        weights.copy_(self.weights_of(task))

    def n_parameters(self) -> int:
        return self.bases * (len(self.learner.policy_weights) + len(self.own))
