from typing import ClassVar, Literal

import torch

from clrl.agents.batch import Batch
from clrl.agents.inputs import encode
from clrl.agents.keeping import StoredRehearsal
from clrl.agents.method import Role
from clrl.agents.mixture import Experts, Mixture
from clrl.agents.surgery import main_tower, replace_main_tower
from clrl.settings import Count, NonNegative


class MoE(StoredRehearsal):
    """Add an expert for each new task, freeze the old ones, run the top two, and distil (Lifelong-MoE, Chen 2023).

    The layers around the experts are shared, and the distillation on a few stored states protects them.
    """

    idle_at_first = False
    name = "moe"
    role: ClassVar[Role] = "networks"
    cannot: ClassVar = {"recurrent-ppo": "its experts take the place of a feed-forward layer"}
    strength: NonNegative = 0.5
    batch_size: Count = 128
    states_per_task: Count = 2000
    memory: Count = 16_000
    keep: Literal["balanced", "reservoir"] = "balanced"
    similarity: Literal[0] = 0

    def setup(self) -> None:
        super().setup()
        network = self.learner.network
        self.experts = Experts(Mixture(main_tower(network, self.name), self.learner.torch_generator(0, 11)))
        replace_main_tower(network, self.experts.mixture)
        self.learner.use(network)
        self.met: list[int] = []

    @torch.no_grad()
    def _use(self, observations: torch.Tensor) -> torch.Tensor:
        return self.experts.mixture.use(encode(observations, self.learner.network.blanks))

    def start_task(self, task: int) -> None:
        super().start_task(task)
        if self.met and task not in self.met:
            first_states = torch.from_numpy(self.learner.envs.observations).to(self.learner.device)
            self.experts.grow(int(self._use(first_states).argmax()), self.learner.torch_generator(task, 11))
        self.met.append(task)

    def observe(self, transitions: Batch) -> None:
        super().observe(transitions)
        self.learner.log("moe/share of the newest expert", self._use(transitions.observations[-64:])[-1])
