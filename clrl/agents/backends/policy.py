"""SB3's actor-critic policy around one of our networks."""

from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from stable_baselines3.common.distributions import CategoricalDistribution, Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor

from clrl.agents.networks import Choice, Network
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

    def get_distribution(self, obs: Any) -> Distribution:
        logits = self.network.action_logits(self._typed(obs), self.spaces.n_actions)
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

    @torch.no_grad()
    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        """`state` is None unless the policy is in the middle of something, as one with skills can be."""
        if isinstance(observation, tuple):
            raise ValueError("`predict` takes the observation alone: `observation, info = env.reset()`")
        observations, is_batch = self.obs_to_tensor(seen_part(observation))
        count = len(observations)
        uniforms = np.full(count, -1.0) if deterministic else torch.rand(count, dtype=torch.float64).numpy()
        running = None if state is None else state[0].copy()
        if running is not None and episode_start is not None:
            running[np.asarray(episode_start, bool).reshape(count)] = 0
        choice = self.network.act(self._typed(observations), np.full(count, self.spaces.n_actions), uniforms, running)
        return choice.actions if is_batch else choice.actions.squeeze(0), None if choice.state is None else (
            choice.state,
        )

    def choose(self, observations: np.ndarray, uniforms: np.ndarray, state: np.ndarray | None) -> Choice:
        """`Network.act` on a batch, with no checks."""
        limits = np.full(len(observations), self.spaces.n_actions)
        return self.network.act(torch.from_numpy(observations).to(self._device), limits, uniforms, state)
