"""PPO's loss."""

from typing import NamedTuple

import torch
from torch import Tensor

from clrl.agents import kernels
from clrl.agents.batch import Batch, Outputs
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

    def __call__(self, outputs: Outputs, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the values of `TERMS`."""
        if not kernels.apply_to(outputs.logits):
            return self._plain(outputs, batch)
        columns = batch.choices, batch.log_probs, batch.values, batch.advantages, batch.returns
        arrays = [column.detach().numpy() for column in outputs] + [column.numpy() for column in columns]
        terms, *gradients = categorical.ppo_loss(tuple(self), *arrays)
        return categorical.KnownGradients.apply(terms[0], gradients, *outputs), torch.from_numpy(terms)

    def _plain(self, outputs: Outputs, batch: Batch) -> tuple[Tensor, Tensor]:
        advantages, log_probs = batch.advantages, outputs.logits.log_softmax(1)
        if self.floor > 0 and len(batch) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + self.floor)
        log_ratio = log_probs.gather(1, batch.choices[:, None])[:, 0] - batch.log_probs
        ratio = log_ratio.exp()
        policy_loss = -torch.min(advantages * ratio, advantages * ratio.clamp(1 - self.clip, 1 + self.clip)).mean()
        values = outputs.values.clamp(batch.values - self.value_clip, batch.values + self.value_clip)
        value_loss = (values - batch.returns).square().mean()
        entropy_loss = (log_probs.exp() * log_probs).sum(1).mean()
        allowed = outputs.logits > categorical.RULED_OUT / 2
        least = self.least_share / allowed.sum(1, keepdim=True)
        looser = log_probs.detach().maximum(least.log()).where(allowed, categorical.RULED_OUT).log_softmax(1)
        loosening = self.loosening_weight * (looser.exp() * (looser - log_probs)).sum(1).mean()
        loss = policy_loss + self.entropy_weight * entropy_loss + self.value_weight * value_loss + loosening
        divergence, clipped = (ratio - 1 - log_ratio).mean(), ((ratio - 1).abs() > self.clip).float().mean()
        return loss, torch.stack([loss, policy_loss, value_loss, entropy_loss, loosening, divergence, clipped]).detach()
