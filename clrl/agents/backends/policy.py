"""SB3's actor-critic policy around one of our networks."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from stable_baselines3.common.distributions import CategoricalDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor

from clrl.agents.kernels import categorical
from clrl.agents.networks import Network
from clrl.envs.spaces import TaskSpaces, seen_part


class Policy(ActorCriticPolicy):
    """Acts on one task: it takes the plain environment's observations and gives only that task's actions."""

    def __init__(self, network: Network, spaces: TaskSpaces) -> None:
        super().__init__(spaces.observation_space, Discrete(spaces.n_actions), self._dummy_schedule)
        self.network, self.spaces = network, spaces
        self._device = self.device

    def _build(self, lr_schedule: Any) -> None:
        """The network comes ready, and the learner holds its optimiser."""

    def _typed(self, obs: Any) -> Tensor:
        return obs.to(torch.uint8 if self.spaces.observation == "view" else torch.float32)

    def _logits(self, obs: Tensor) -> Tensor:
        return self.network.logits(obs)[:, : self.spaces.n_actions]

    def get_distribution(self, obs: Any) -> Distribution:
        logits = self._logits(self._typed(obs))
        return CategoricalDistribution(self.spaces.n_actions).proba_distribution(logits)

    def predict_values(self, obs: Any) -> Tensor:
        return self.network.values(self._typed(obs))[:, None]

    def forward(self, obs: Tensor, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        distribution = self.get_distribution(obs)
        actions = distribution.get_actions(deterministic)
        return actions, self.predict_values(obs), distribution.log_prob(actions)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        distribution = self.get_distribution(obs)
        return self.predict_values(obs), distribution.log_prob(actions), distribution.entropy()

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        return super().predict(seen_part(observation), state, episode_start, deterministic)

    def choose(self, observations: np.ndarray, uniforms: np.ndarray | None) -> np.ndarray:
        """`predict` for a batch, with no checks. It samples by `uniforms`, or takes the likeliest without."""
        logits = self._logits(torch.from_numpy(observations).to(self._device)).cpu().contiguous().numpy()
        return logits.argmax(1) if uniforms is None else categorical.sample(logits, uniforms)[0]
