"""Hierarchical policies: a controller that picks an action, or a skill that then acts for several steps."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from clrl.agents.distributions import Categorical
from clrl.agents.inputs import Inputs, encode
from clrl.agents.kernels.categorical import sample
from clrl.agents.networks import Choice, Network

# From encoded observations and a number of skills to each one's chances of each action: (rows, skills, actions).
SkillChances = Callable[[Inputs, int], Tensor]

_SKILL, _STEPS_LEFT = 0, 1
_LEAST_CHANCE = 1e-30


class Controller(Network):
    """Its logits are those of the skills, then those of the actions. A skill runs for `skill_steps`."""

    distribution: Categorical

    def __init__(self, plain: Network, n_skills: int, n_actions: int, skills: SkillChances, skill_steps: int) -> None:
        super().__init__(plain.actor, plain.critic, plain.blanks, plain.distribution)
        self.n_skills, self._n_actions, self._skills, self._skill_steps = n_skills, n_actions, skills, skill_steps

    def chances(self, inputs: Inputs, skills: Tensor | None) -> Tensor:
        """Of each next action if the controller chose now, given those of its skills. It is what a skill is."""
        logits = self.distribution.odds(self.actor(inputs))
        if self.n_skills + self._n_actions < logits.shape[1]:
            logits[:, self.n_skills + self._n_actions :] = -torch.inf
            if skills is not None:
                skills = (skills + _LEAST_CHANCE) * (logits[:, None, self.n_skills :] > -torch.inf)
                skills = skills / skills.sum(2, keepdim=True)
        own = logits.softmax(1)
        if skills is None:
            return own
        return own[:, self.n_skills :] + (own[:, : self.n_skills, None] * skills).sum(1)

    def action_logits(self, observations: Tensor, n_actions: int) -> Tensor:
        inputs = encode(observations, self.blanks)
        chances = self.chances(inputs, self._skills(inputs, self.n_skills) if self.n_skills else None)
        return chances[:, :n_actions].clamp(min=_LEAST_CHANCE).log() * self.distribution.temperature

    def act(
        self, observations: Tensor, n_actions: np.ndarray, uniforms: np.ndarray, state: np.ndarray | None
    ) -> Choice:
        inputs = encode(observations, self.blanks)
        choices, log_probs = self.distribution.draw(
            self.actor(inputs).cpu().numpy(), self.n_skills + n_actions, uniforms
        )
        state = np.zeros((len(choices), 2), np.int64) if state is None else state
        running = state[:, _STEPS_LEFT] > 0
        starting = ~running & (choices < self.n_skills)
        state[starting, _SKILL], state[starting, _STEPS_LEFT] = choices[starting], self._skill_steps
        actions, rows = choices - self.n_skills, np.flatnonzero(running | starting)
        if len(rows):
            skills = state[rows, _SKILL]
            chances = self._skills(inputs, skills.max() + 1).cpu().numpy()[rows, skills]
            # A uniform's low bits are a second uniform.
            second = np.where(uniforms[rows] < 0, -1.0, uniforms[rows] * 2**24 % 1)
            actions[rows] = sample(np.log(chances + _LEAST_CHANCE), n_actions[rows], second)[0]
            state[rows, _STEPS_LEFT] -= 1
        return Choice(actions, np.where(running, -1, choices), log_probs, state)


@torch.no_grad()
def array_chances(controllers: list[Controller], inputs: Inputs) -> Tensor:
    """The skills that these controllers left, each built on those before it."""
    chances = None
    for controller in controllers:
        own = controller.chances(inputs, chances)[:, None]
        chances = own if chances is None else torch.cat([chances, own], 1)
    assert chances is not None
    return chances
