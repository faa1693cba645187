import torch
from torch import Tensor

from clrl.agents.batch import Batch, Outputs
from clrl.agents.isolation import Isolation
from clrl.agents.networks import Network, frozen_copy
from clrl.agents.surgery import main_tower
from clrl.settings import Count, NonNegative


class LwF(Isolation):
    """Learning without forgetting: earlier tasks' heads keep their outputs on the new task's states (Li 2017).

    It stores no states. `batch_size` of each minibatch are distilled.
    """

    idle_at_first = True
    name = "lwf"
    strength: NonNegative = 1.0
    batch_size: Count = 128

    def setup(self) -> None:
        super().setup()
        main_tower(self.learner.network, self.name)
        self.teacher: Network | None = None

    def start_task(self, task: int) -> None:
        last = main_tower(self.learner.network).stack[-1]
        # In each head, the weights come first and the biases are one more row.
        heads = [own.view(-1, len(last.bias)) for other, own in self.own.items() if other != task]
        if heads:
            self.teacher, self.heads = frozen_copy(self.learner.network), torch.cat(heads, 1)
        super().start_task(task)

    def _earlier_logits(self, network: Network, states: Batch) -> Tensor:
        width = len(main_tower(network).stack[-1].bias)
        return torch.addmm(self.heads[-1], network.features(states), self.heads[:-1]).view(-1, width)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        if self.teacher is None:
            return None
        states = batch.states().sample(self.batch_size, self.learner.rng)
        with torch.no_grad():
            targets = self._earlier_logits(self.teacher, states)
        return self.strength * self.learner.distribution.of_actions.divergence(
            targets, self._earlier_logits(self.learner.network, states)
        )

    def end_task(self, task: int) -> None:
        self.teacher = None
        super().end_task(task)
