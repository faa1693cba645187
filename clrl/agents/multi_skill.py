"""Many skills distilled into one network."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from clrl.agents.batch import Batch
from clrl.agents.distillation import fit
from clrl.agents.distributions import Categorical
from clrl.agents.inputs import Inputs, encode
from clrl.agents.learner import Learner
from clrl.agents.memory import TaskMemory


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
            return Categorical().divergence(
                batch.targets, logits[torch.arange(len(batch), device=logits.device), batch.tasks]
            )

        return fit(self.tower, divergence, steps, 2e-3)

    def state_dict(self) -> dict[str, Any]:  # type: ignore[override]
        return {"n_skills": self.n_skills, "tower": self.tower.state_dict(), "kept": self.kept.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # type: ignore[override]
        self._resize(state["n_skills"])
        self.tower.load_state_dict(state["tower"])
        self.kept.load_state_dict(state["kept"])
