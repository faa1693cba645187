from typing import ClassVar, Literal, cast

import numpy as np
import torch
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.controllers import Controller, array_chances
from clrl.agents.inputs import Inputs
from clrl.agents.layers import Mlp
from clrl.agents.lineage import Lineage
from clrl.agents.memory import Reservoir
from clrl.agents.method import Method
from clrl.agents.multi_skill import MultiSkillNetwork
from clrl.agents.networks import Network
from clrl.agents.probing import probe
from clrl.settings import Count, NonNegative, Share


class Skills(Method):
    """Each finished task leaves a skill, which later tasks' controllers can run (H-DRLN, Tessler 2017).

    Skills are kept as an `array` of frozen networks, or `distilled` into one network with a head for each.
    A new controller starts with `head_start` added to the logit of the skill that does best on its task.
    """

    idle_at_first = True
    role = "networks"
    cannot: ClassVar = {
        "continuous": "its controller chooses among skills and actions in one list",
        "recurrent-ppo": "a skill that starts in the middle of an episode would have no memory of it",
    }
    storage: Literal["array", "distilled"] = "array"
    skill_steps: Count = 2
    head_start: NonNegative = 2.5
    probe_share: Share = 0.04
    fit_steps: Count = 1500
    memory: Count = 50_000

    def setup(self) -> None:
        self.controllers = Lineage(self._build)
        self.distilled = MultiSkillNetwork(self.learner, self.memory) if self.storage == "distilled" else None
        self.visited = Reservoir(self.memory // 4 + 1)

    def _build(self, task: int, earlier: list[Network]) -> Network:
        spaces = self.learner.task_spaces[task] if task < len(self.learner.task_spaces) else self.learner.spaces
        plain = self.learner.new_network(key=task, n_skills=len(earlier))
        return Controller(plain, len(earlier), spaces.n_actions, self._chances, self.skill_steps)

    def _chances(self, inputs: Inputs, n_skills: int) -> Tensor:
        if self.distilled:
            return self.distilled.logits(inputs)[:, :n_skills].softmax(2)
        return array_chances(cast(list[Controller], self.controllers.sources[:n_skills]), inputs)

    def network(self, task: int) -> Network:
        return self.controllers.network(task)

    @torch.no_grad()
    def start_task(self, task: int) -> None:
        skills, controller = self.controllers.sources, self.controllers.start(task)
        if self.head_start and task == len(skills) > 0:
            returns = np.array(probe(self.learner, skills, self.probe_share))
            lead = (returns - returns.min()) / np.ptp(returns) if np.ptp(returns) else np.zeros(len(skills))
            bias = cast(Mlp, controller.actor).stack[-1].bias
            bias[: len(skills)] += torch.tensor(
                self.head_start * lead * cast(Controller, controller).distribution.temperature, device=bias.device
            )

    def observe(self, transitions: Batch) -> None:
        n_skills, choices = self.learner.network.n_skills, transitions.choices
        shares = choices[choices >= 0].bincount(minlength=n_skills) / (choices >= 0).sum().clamp(min=1)
        self.learner.log("skills/primitive actions", shares[n_skills:].sum())
        for name, share in zip(self.learner.task_names, shares[:n_skills].tolist(), strict=False):
            self.learner.log(f"skills/{name}", share)
        if self.distilled and n_skills == len(self.controllers.sources):
            self.visited.add(transitions.states(), self.learner.rng)

    @torch.no_grad()
    def end_task(self, task: int) -> None:
        if self.distilled and task == len(self.controllers.sources):
            states = self.visited.take()
            controller = cast(Controller, self.learner.network)
            states.targets = controller.distribution.odds(
                controller.action_logits(states.observations, self.learner.spaces.n_actions)
            )
            self.learner.log("skills/distillation divergence", self.distilled.add(states, self.fit_steps))
        self.controllers.end(task)

    def stored_bytes(self) -> int:
        return self.distilled.kept.nbytes if self.distilled else 0
