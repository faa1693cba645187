"""PPO's loss."""

from typing import NamedTuple

import torch
from torch import Tensor

from clrl.agents import kernels
from clrl.agents.batch import Batch, Outputs
from clrl.agents.distributions import Categorical, Distribution
from clrl.agents.kernels import categorical

TERMS = (
    "loss/ppo",
    "loss/policy",
    "loss/value",
    "loss/entropy",
    "loss/loosening",
    "train/approx_kl",
    "train/clip_fraction",
)


class Objective(NamedTuple):
    """`floor` is added to the advantages' deviation. At 0 they are not normalised."""

    clip: float
    value_clip: float
    entropy_weight: float
    value_weight: float
    floor: float
    loosening_weight: float
    least_share: float

    def __call__(self, outputs: Outputs, batch: Batch, distribution: Distribution) -> tuple[Tensor, Tensor]:
        """The loss, and the values of `TERMS`."""
        if not (isinstance(distribution, Categorical) and kernels.apply_to(outputs.logits)):
            return self._plain(outputs, batch, distribution)
        columns = batch.choices, batch.log_probs, batch.values, batch.advantages, batch.returns
        arrays = [column.detach().numpy() for column in outputs] + [column.numpy() for column in columns]
        terms, *gradients = categorical.ppo_loss(tuple(self), *arrays)
        return categorical.KnownGradients.apply(terms[0], gradients, *outputs), torch.from_numpy(terms)

    def _plain(self, outputs: Outputs, batch: Batch, distribution: Distribution) -> tuple[Tensor, Tensor]:
        advantages = batch.advantages
        if self.floor > 0 and len(batch) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + self.floor)
        log_probs, entropies, tightness = distribution.judge(outputs.logits, batch.choices, self.least_share)
        log_ratio = log_probs - batch.log_probs
        ratio = log_ratio.exp()
        policy_loss = -torch.min(advantages * ratio, advantages * ratio.clamp(1 - self.clip, 1 + self.clip)).mean()
        values = outputs.values.clamp(batch.values - self.value_clip, batch.values + self.value_clip)
        value_loss = (values - batch.returns).square().mean()
        entropy_loss, loosening = -entropies.mean(), self.loosening_weight * tightness.mean()
        loss = policy_loss + self.entropy_weight * entropy_loss + self.value_weight * value_loss + loosening
        divergence, clipped = (ratio - 1 - log_ratio).mean(), ((ratio - 1).abs() > self.clip).float().mean()
        return loss, torch.stack([loss, policy_loss, value_loss, entropy_loss, loosening, divergence, clipped]).detach()
