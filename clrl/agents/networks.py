"""An actor with its critic, and how it acts."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from clrl.agents.batch import Batch, Outputs
from clrl.agents.distributions import Categorical, Distribution
from clrl.agents.inputs import Rows, dense, encode, on_device
from clrl.agents.kernels.views import SparseViews
from clrl.agents.layers import Mlp


class Choice(NamedTuple):
    """One step of acting. Discrete `choices` index the logits, and are -1 where an earlier one still runs."""

    actions: np.ndarray
    choices: np.ndarray
    log_probs: np.ndarray
    state: np.ndarray | None


class ActionCritic(nn.Module):
    """A critic of actions. A state's value is that of the policy's likeliest action."""

    def values(self, observations: Tensor, blanks: bool, logits: Tensor) -> Tensor:
        raise NotImplementedError


class BestQ(ActionCritic):
    """For an actor whose logits are Q-values already."""

    def values(self, observations: Tensor, blanks: bool, logits: Tensor) -> Tensor:
        return logits.amax(1)


class TwinQ(ActionCritic):
    def __init__(self, first: Mlp, second: Mlp) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, observations: Tensor, blanks: bool, actions: Tensor) -> Tensor:
        """A column for each twin."""
        inputs = Rows(dense(observations, blanks))
        return torch.cat([self.first(inputs, actions), self.second(inputs, actions)], 1)

    def values(self, observations: Tensor, blanks: bool, logits: Tensor) -> Tensor:
        return self(observations, blanks, logits.chunk(2, 1)[0].tanh()).amin(1)


class Network(nn.Module):
    """An actor and a critic, each a module that takes encoded observations.

    The actor's first `n_skills` logits choose something other than an action. A subclass that has any says
    in `act` what they do.
    """

    n_skills = 0

    def __init__(
        self, actor: nn.Module, critic: nn.Module, blanks: bool, distribution: Distribution | None = None
    ) -> None:
        super().__init__()
        self.actor, self.critic, self.blanks, self.distribution = actor, critic, blanks, distribution or Categorical()

    def forward(self, states: Batch) -> Outputs:
        if isinstance(self.critic, ActionCritic):
            logits = self.logits_of(states)
            masked = self.distribution.mask(logits, states.n_actions + self.n_skills)
            return Outputs(logits, self.critic.values(states.observations, self.blanks, masked))
        inputs = encode(states.observations, self.blanks)
        return Outputs(self.actor(inputs), self.critic(inputs).view(-1))

    def logits(self, observations: Tensor) -> Tensor:
        return self.actor(encode(observations, self.blanks))

    def logits_of(self, states: Batch) -> Tensor:
        return self.logits(states.observations)

    def plain_logits(self, states: Batch) -> Tensor:
        """Through each layer's own `forward`, so that hooks see them."""
        return self.actor(dense(states.observations, self.blanks))

    def features(self, states: Batch) -> Tensor:
        """The actor's last hidden layer or, if it has none, its logits."""
        inputs = encode(states.observations, self.blanks)
        return (cast(Mlp, self.actor).hidden_layers(inputs) or [self.actor(inputs)])[-1]

    def action_logits(self, observations: Tensor, n_actions: int) -> Tensor:
        """Those of the next action in the environment."""
        return self.distribution.of_first(self.logits(observations), n_actions)

    def values(self, observations: Tensor) -> Tensor:
        return self.critic(encode(observations, self.blanks)).view(-1)

    def rollout_values(self, transitions: Batch, stops: Tensor) -> Tensor:
        """The value of every row's state, then of the state after each row where `stops` is set."""
        return self.values(torch.cat([transitions.observations, transitions.next_observations[stops]]))

    def act(
        self, observations: Tensor, n_actions: np.ndarray, uniforms: np.ndarray, state: np.ndarray | None
    ) -> Choice:
        """`uniforms` are as `distributions` describes.

        `state` is what the last step returned, or None. Its rows are zeroed when their episodes end.
        """
        return self._draw(self.logits(observations).cpu().numpy(), n_actions, uniforms)

    def player(self, device: torch.device) -> Callable[[np.ndarray, np.ndarray, np.ndarray, Any], Choice]:
        """`act` on arrays, until the parameters get other storage. A plain tower then plays without torch."""
        tower = self.actor.on_arrays() if type(self) is Network and isinstance(self.actor, Mlp) else None

        def act(observations: np.ndarray, n_actions: np.ndarray, uniforms: np.ndarray, state: Any) -> Choice:
            if not tower:
                return self.act(on_device(observations, device), n_actions, uniforms, state)
            inputs = SparseViews(observations, self.blanks) if observations.ndim == 4 else observations
            return self._draw(tower(inputs), n_actions, uniforms)

        return act

    def _draw(self, logits: np.ndarray, n_actions: np.ndarray, uniforms: np.ndarray) -> Choice:
        actions, log_probs = self.distribution.draw(logits, n_actions, uniforms)
        return Choice(actions, actions, log_probs, None)

    def annotate(self, rollout: Batch) -> None:
        """Add columns that `forward` would otherwise compute again for every minibatch."""

    def zero_values(self) -> None:
        """Make every value 0, and keep the critic's features."""
        for layer in self.critic.output_layers():  # type: ignore[operator]
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def with_frozen(self, side: str) -> Self:
        """The same network, but for a frozen copy of its actor or its critic."""
        other = copy.copy(self)
        other._modules = self._modules | {side: frozen_copy(getattr(self, side))}
        return other


def frozen_copy[Module: nn.Module](module: Module) -> Module:
    return copy.deepcopy(module).requires_grad_(False)
