"""SB3's policy around one of our networks."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from stable_baselines3.common import distributions
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor

from clrl.agents.batch import Batch
from clrl.agents.distributions import Categorical, Gaussian
from clrl.agents.inputs import on_device
from clrl.agents.networks import Choice, Network
from clrl.envs.adapters import Adapter
from clrl.envs.spaces import mission_in


class Policy(ActorCriticPolicy):
    """Acts on one task: it takes the plain environment's observations and gives only that task's actions."""

    adapter: Adapter

    def __init__(self, network: Network, adapter: Adapter) -> None:
        self.spaces = adapter.own
        super().__init__(self.spaces.observation_space, self.spaces.action_space, self._dummy_schedule)
        self.network = network
        self._device = self.device
        # Not a submodule: it stays on the host, with the environments.
        vars(self)["adapter"] = adapter

    def _build(self, lr_schedule: Any) -> None:
        """The network comes ready, and the learner holds its optimiser."""

    def _states(self, obs: Any) -> Batch:
        senses = self.adapter.senses
        if senses.history > 1 or senses.mission_words or self.spaces.features:
            raise ValueError("this policy needs more than one array of observations. Use `predict`")
        rows = obs.cpu().to(torch.float32 if self.spaces.observation == "vector" else torch.uint8)
        frames = self.adapter(rows, torch.zeros(len(rows), 0), None).to(self.device)
        return Batch(observations=frames, n_actions=torch.full((len(rows),), self.spaces.n_actions, device=self.device))

    def get_distribution(self, obs: Any) -> distributions.Distribution:
        """As in SB3, DQN's is a sharp softmax here, and SAC's actions run from -1 to 1."""
        own, count = self.network.distribution, self.spaces.n_actions
        logits = self.network.action_logits(self._states(obs).observations, count)
        if isinstance(own, Categorical):
            return distributions.CategoricalDistribution(count).proba_distribution(own.odds(logits))
        assert isinstance(own, Gaussian)
        means, logs = own.split(logits)
        if own.squashed:
            return distributions.SquashedDiagGaussianDistribution(count).proba_distribution(means, logs)
        centres, spreads = (
            on_device(each, means.device) for each in (self.adapter.action_centres, self.adapter.action_spreads)
        )
        return distributions.DiagGaussianDistribution(count).proba_distribution(
            centres + spreads * means, logs + spreads.log()
        )

    def predict_values(self, obs: Any) -> Tensor:
        return self.network(self._states(obs)).values[:, None]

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
        """`state` is None unless the policy keeps something between steps: a skill, a memory or earlier frames."""
        if isinstance(observation, tuple) and isinstance(observation[-1], dict) and not self.spaces.is_tuple:
            raise ValueError("`predict` takes the observation alone: `observation, info = env.reset()`")
        is_batch, frames = self.spaces.is_batch(observation), self._frames(observation)
        count, has_history = len(frames), self.adapter.senses.history > 1
        running, previous = (None if part is None else part.copy() for part in state or (None, None))
        if previous is None:
            previous = np.zeros((count, *self.adapter.interface.spaces.shape), frames.numpy().dtype)
        for part in (previous, running) if episode_start is not None else ():
            if part is not None:
                part[np.asarray(episode_start, bool).reshape(count)] = 0
        seen = self.adapter.following(frames, torch.from_numpy(previous)).numpy()
        uniforms = np.full(count, -1.0) if deterministic else torch.rand(count, dtype=torch.float64).numpy()
        choice = self.choose(seen, uniforms, running)
        actions = (
            self.adapter.actions(choice.actions).reshape(count, *self.spaces.action_shape or ())
            + self.spaces.first_action
        )
        state = (choice.state, seen if has_history else None) if has_history or choice.state is not None else None
        return actions if is_batch else actions.squeeze(0), state

    def _frames(self, observation: Any) -> Tensor:
        rows, features = self.spaces.read(observation)
        missions = np.broadcast_to(mission_in(observation), len(rows)).tolist()
        if self.adapter.needs_mission and not all(missions):
            raise ValueError("this policy reads the mission, so it needs the whole observation and not only its image")
        arrays = np.array(rows, self.observation_space.dtype), features, self.adapter.words(missions)
        return self.adapter.forward(*map(torch.from_numpy, arrays))

    def choose(self, observations: np.ndarray, uniforms: np.ndarray, state: np.ndarray | None) -> Choice:
        """`Network.act` on a batch of the agent's own observations, with no checks."""
        limits = np.full(len(observations), self.spaces.n_actions)
        return self.network.act(on_device(observations, self._device), limits, uniforms, state)

    def player(self) -> Callable[[np.ndarray, np.ndarray, Any], Choice]:
        """`choose`, for many steps in a row. It holds as long as `Network.player` does."""
        act, limits = self.network.player(self._device), cache(lambda rows: np.full(rows, self.spaces.n_actions))
        return lambda observations, uniforms, state: act(observations, limits(len(observations)), uniforms, state)
