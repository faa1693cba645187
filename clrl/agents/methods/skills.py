from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn

from clrl.agents.batch import Batch
from clrl.agents.controllers import Controller, array_chances
from clrl.agents.distillation import fit
from clrl.agents.learner import Learner
from clrl.agents.lineage import Lineage
from clrl.agents.memory import Reservoir, TaskMemory
from clrl.agents.method import Method
from clrl.agents.networks import Inputs, Mlp, Network, encode
from clrl.agents.probing import probe
from clrl.settings import Count, NonNegative, Share


class Skills(Method):
    """Each finished task leaves a skill, which later tasks' controllers can run (H-DRLN, Tessler 2017).

    Skills are kept as an `array` of frozen networks, or `distilled` into one network with a head for each.
    A new controller starts with `head_start` added to the logit of the skill that does best on its task.
    """

    role = "networks"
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
            cast(Mlp, controller.actor).stack[-1].bias[: len(skills)] += torch.tensor(self.head_start * lead).to(
                self.learner.device
            )

    def observe(self, transitions: Batch) -> None:
        n_skills, choices = self.learner.network.n_skills, transitions.choices
        shares = choices[choices >= 0].bincount(minlength=n_skills) / (choices >= 0).sum()
        self.learner.log("skills/primitive actions", shares[n_skills:].sum())
        for name, share in zip(self.learner.task_names, shares[:n_skills].tolist(), strict=False):
            self.learner.log(f"skills/{name}", share)
        if self.distilled and n_skills == len(self.controllers.sources):
            self.visited.add(transitions.states(), self.learner.rng)

    @torch.no_grad()
    def end_task(self, task: int) -> None:
        if self.distilled and task == len(self.controllers.sources):
            states = self.visited.take()
            states.targets = self.learner.network.action_logits(states.observations, self.learner.spaces.n_actions)
            self.learner.log("skills/distillation divergence", self.distilled.add(states, self.fit_steps))
        self.controllers.end(task)

    def stored_bytes(self) -> int:
        return self.distilled.kept.nbytes if self.distilled else 0


class MultiSkillNetwork(nn.Module):
    """Shared hidden layers and a head for each skill, fitted to stored outputs of the skills themselves."""

    def __init__(self, learner: Learner, memory: int) -> None:
        super().__init__()
        self._learner, self.kept = learner, TaskMemory(memory)
        self._resize(1)

    def _resize(self, n_skills: int) -> None:
        learner, self.n_skills = self._learner, n_skills
        hidden = [2 * width for width in learner.config.hyperparameters.policy_kwargs.towers.pi]
        self.tower = learner.new_tower(hidden, n_skills * learner.spaces.n_actions, 0.01, learner.torch_generator(0, 3))

    def logits(self, inputs: Inputs) -> Tensor:
        return self.tower(inputs).unflatten(1, (self.n_skills, -1))

    def add(self, states: Batch, steps: int) -> float:
        """Give the states' task a head, fit all the heads, and return the divergence that is left."""
        learner, old = self._learner, self.tower
        self.kept.store(states, learner.rng)
        self._resize(int(states.tasks[0]) + 1)
        for new_part, old_part in zip(self.tower.parameters(), old.parameters(), strict=True):
            new_part.data[..., : old_part.shape[-1]] = old_part

        def divergence() -> Tensor:
            batch = cast(Batch, self.kept.rows).sample(256, learner.rng)
            logits = self.logits(encode(batch.observations, learner.config.blank_inputs))
            return learner.divergence(batch.targets, logits[torch.arange(len(batch)), batch.tasks])

        return fit(self.tower, divergence, steps, 2e-3)

    def state_dict(self) -> dict[str, Any]:  # type: ignore[override]
        return {"n_skills": self.n_skills, "tower": self.tower.state_dict(), "kept": self.kept.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # type: ignore[override]
        self._resize(state["n_skills"])
        self.tower.load_state_dict(state["tower"])
        self.kept.load_state_dict(state["kept"])
