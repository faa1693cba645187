"""sb3-contrib's recurrent PPO, on whole environments' rollouts in place of padded pieces of episodes."""

from collections.abc import Iterator
from typing import cast

import numpy as np
import sb3_contrib
import torch

from clrl.agents.backends import update
from clrl.agents.backends.ppo import OnPolicy
from clrl.agents.batch import Batch, Outputs
from clrl.agents.recurrent import RecurrentNetwork


class RecurrentPPO(OnPolicy, sb3_contrib.RecurrentPPO):  # type: ignore[misc]
    def _prepare(self, transitions: Batch) -> Batch:
        rollout, ends = super()._prepare(transitions), transitions.ends
        rollout.starts = torch.cat([torch.zeros_like(ends[: self.n_envs]), ends[: -self.n_envs]])
        return rollout

    def _passes(self) -> Iterator[tuple[Batch, Outputs, dict[str, torch.Tensor]]]:
        learner, rows = self.learner, np.arange(len(self.rollout)).reshape(-1, self.n_envs)
        network, order = cast(RecurrentNetwork, learner.network), self._minibatch_rng.permutation(self.n_envs)
        width = max(self.given.batch_size // len(rows), 1)
        for envs in np.split(order, range(width, self.n_envs, width)):
            minibatch = self.rollout[rows[:, envs].ravel()]
            learner.optimiser.link()
            logits, values = network.unroll(minibatch, len(envs))
            outputs = Outputs(learner.mask(logits, minibatch.n_actions), values)
            terms = update.forward(learner, self.methods, minibatch, known=outputs)[1]
            yield minibatch, Outputs(network.distribution.split(outputs.logits)[0], values), terms
