"""What a policy's outputs mean. Whatever they are, the rest of the code calls them logits.

Acting takes a uniform number for each row. A negative one asks for the likeliest action, and one from 1 to 2 for
an action drawn without regard to the policy.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from clrl.agents import kernels
from clrl.agents.kernels import categorical, gaussian, sac
from clrl.agents.kernels.categorical import RULED_OUT

Drawn = tuple[np.ndarray, np.ndarray]


class Distribution(ABC):
    """`limits` are each row's number of actions, since a task may have fewer than the agent."""

    logits_per_action = 1

    def of_first(self, logits: Tensor, n_actions: int) -> Tensor:
        """The logits of a task with only that many actions."""
        return logits.unflatten(1, (self.logits_per_action, -1))[..., :n_actions].flatten(1)

    @abstractmethod
    def mask(self, logits: Tensor, limits: Tensor) -> Tensor: ...

    @abstractmethod
    def draw(self, logits: np.ndarray, limits: np.ndarray, uniforms: np.ndarray) -> Drawn:
        """Actions, and their log-probabilities."""

    @property
    def of_actions(self) -> "Distribution":
        """For the logits that a tower's last layer gives."""
        return self

    @abstractmethod
    def divergences(self, targets: Tensor, logits: Tensor) -> Tensor:
        """Each row's KL divergence from the policy with logits `targets` to the one with `logits`."""

    @abstractmethod
    def divergence(self, targets: Tensor, logits: Tensor) -> Tensor:
        """The mean of `divergences`, by a kernel where there is one."""

    @abstractmethod
    def settled(self, logits: Tensor, limits: Tensor, rng: np.random.Generator) -> Tensor:
        """The logits of being sure of one action drawn from each row. The divergence from them is that action's
        negative log-probability, but for a constant."""

    def log_probs(self, logits: Tensor, choices: Tensor) -> Tensor:
        raise NotImplementedError

    @abstractmethod
    def curvature(self, logits: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Pairs of a quantity and a weight for each row. The Fisher information is the sum over the pairs of the
        weight times the square of the quantity's gradient."""

    def distance(self, logits: Tensor, others: Tensor) -> Tensor:
        """The mean total variation between two policies or, where that has no closed form, Pinsker's bound on it."""
        return (self.divergence(logits, others).clamp(0, 2) / 2).sqrt()

    def judge(self, logits: Tensor, choices: Tensor, least_share: float) -> tuple[Tensor, Tensor, Tensor]:
        """For each row: the choice's log-probability, the entropy, and the divergence from a looser policy."""
        raise NotImplementedError


def _allowed(width: int, limits: Tensor) -> Tensor:
    return torch.arange(width, device=limits.device) < limits[:, None]


class Categorical(Distribution):
    temperature = 1.0

    def mask(self, logits: Tensor, limits: Tensor) -> Tensor:
        return logits.where(_allowed(logits.shape[1], limits), RULED_OUT)

    def odds(self, logits: Tensor) -> Tensor:
        """What a softmax turns into chances."""
        return logits if self.temperature == 1 else logits / self.temperature

    def draw(self, logits: np.ndarray, limits: np.ndarray, uniforms: np.ndarray) -> Drawn:
        return categorical.sample(logits, limits, uniforms)

    def divergence(self, targets: Tensor, logits: Tensor) -> Tensor:
        if kernels.apply_to(logits):
            loss, gradient = categorical.divergence(targets.detach().numpy(), logits.detach().numpy())
            return categorical.KnownGradients.apply(loss, [gradient], logits)
        return Categorical.divergences(self, targets, logits).mean()

    def divergences(self, targets: Tensor, logits: Tensor) -> Tensor:
        wanted = targets.detach().log_softmax(1)
        return (wanted.exp() * (wanted - logits.log_softmax(1))).sum(1)

    def settled(self, logits: Tensor, limits: Tensor, rng: np.random.Generator) -> Tensor:
        actions = self.draw(logits.cpu().numpy(), limits.cpu().numpy(), rng.random(len(logits)))[0]
        return torch.full_like(logits, RULED_OUT).scatter_(1, torch.from_numpy(actions).to(logits.device)[:, None], 0)

    def log_probs(self, logits: Tensor, choices: Tensor) -> Tensor:
        return logits.log_softmax(1).gather(1, choices[:, None])[:, 0]

    def distance(self, logits: Tensor, others: Tensor) -> Tensor:
        return (self.odds(logits).softmax(1) - self.odds(others).softmax(1)).abs().sum(1).mean() / 2

    def curvature(self, logits: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for log_prob in logits.log_softmax(1).unbind(1):
            yield log_prob, log_prob.detach().exp()

    def judge(self, logits: Tensor, choices: Tensor, least_share: float) -> tuple[Tensor, Tensor, Tensor]:
        log_probs, allowed = logits.log_softmax(1), logits > RULED_OUT / 2
        least = least_share / allowed.sum(1, keepdim=True)
        looser = log_probs.detach().maximum(least.log()).where(allowed, RULED_OUT).log_softmax(1)
        entropy = -(log_probs.exp() * log_probs).sum(1)
        return log_probs.gather(1, choices[:, None])[:, 0], entropy, (looser.exp() * (looser - log_probs)).sum(1)


class Greedy(Categorical):
    """The logits are Q-values, and the best is taken except with the chance `epsilon`.

    Policies are compared as a sharp softmax of them (Rusu 2016), which keeps the order of the actions and leaves
    their level free. The comparison is scaled down, so that its gradient is of the size of a TD error's.
    """

    epsilon, temperature, weight = 0.02, 0.01, 1e-3

    def draw(self, logits: np.ndarray, limits: np.ndarray, uniforms: np.ndarray) -> Drawn:
        return categorical.choose_greedily(logits, limits, uniforms, self.epsilon), np.zeros(len(logits), np.float32)

    def divergence(self, targets: Tensor, logits: Tensor) -> Tensor:
        return self.weight * super().divergence(self.odds(targets), self.odds(logits))

    def divergences(self, targets: Tensor, logits: Tensor) -> Tensor:
        return self.weight * super().divergences(self.odds(targets), self.odds(logits))

    def curvature(self, logits: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        return ((quantity, self.weight * weight) for quantity, weight in super().curvature(self.odds(logits)))


class Gaussian(Distribution):
    """The logits are the means, then the logarithms of the deviations. Both depend on the state, so that exploring
    one task does not blur another. With `squashed`, an action is the tanh of a draw."""

    logits_per_action = 2

    def __init__(self, squashed: bool) -> None:
        self.squashed = squashed

    def split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        means, log_deviations = logits.chunk(2, 1)
        return means, log_deviations.clamp(gaussian.LEAST_LOG_DEVIATION, gaussian.MOST_LOG_DEVIATION)

    def mask(self, logits: Tensor, limits: Tensor) -> Tensor:
        return logits * _allowed(logits.shape[1] // 2, limits).repeat(1, 2)

    def draw(self, logits: np.ndarray, limits: np.ndarray, uniforms: np.ndarray) -> Drawn:
        return gaussian.sample(logits, limits, uniforms, self.squashed)

    def divergence(self, targets: Tensor, logits: Tensor) -> Tensor:
        if kernels.apply_to(logits):
            loss, gradient = gaussian.divergence(targets.detach().numpy(), logits.detach().numpy())
            return categorical.KnownGradients.apply(loss, [gradient], logits)
        return self.divergences(targets, logits).mean()

    def divergences(self, targets: Tensor, logits: Tensor) -> Tensor:
        return _between(*self.split(targets.detach()), *self.split(logits))

    def settled(self, logits: Tensor, limits: Tensor, rng: np.random.Generator) -> Tensor:
        draws = gaussian.sample(logits.cpu().numpy(), limits.cpu().numpy(), rng.random(len(logits)), False)[0]
        means = torch.from_numpy(draws).to(logits.device)
        return self.mask(torch.cat([means, torch.full_like(means, gaussian.LEAST_LOG_DEVIATION)], 1), limits)

    def log_probs(self, logits: Tensor, choices: Tensor) -> Tensor:
        means, logs = self.split(logits)
        return -(((choices - means) / logs.exp()).square() / 2 + logs + gaussian.HALF_LOG_TAU).sum(1)

    def curvature(self, logits: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        for mean, log_deviation in zip(*(half.unbind(1) for half in self.split(logits)), strict=True):
            yield mean, (-2 * log_deviation.detach()).exp()
            yield log_deviation, torch.full_like(mean, 2)

    def judge(self, logits: Tensor, choices: Tensor, least_share: float) -> tuple[Tensor, Tensor, Tensor]:
        means, logs = self.split(logits)
        log_probs, looser = self.log_probs(logits, choices), logs.detach().clamp(min=math.log(least_share))
        return log_probs, (logs + gaussian.HALF_LOG_TAU + 0.5).sum(1), _between(means.detach(), looser, means, logs)

    def draw_squashed(self, logits: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities, which gradients pass through."""
        noise = torch.randn(len(logits), logits.shape[1] // 2, device=logits.device)
        if kernels.apply_to(logits):
            return sac.Squash.apply(logits, noise.numpy(), limits.numpy())
        (means, logs), allowed = self.split(logits), _allowed(noise.shape[1], limits)
        actions = (means + logs.exp() * noise).tanh()
        log_probs = -noise.square() / 2 - logs - gaussian.HALF_LOG_TAU - (1 - actions.square() + gaussian.GUARD).log()
        return actions * allowed, (log_probs * allowed).sum(1)


def _between(wanted_means: Tensor, wanted_logs: Tensor, means: Tensor, logs: Tensor) -> Tensor:
    spread = (2 * wanted_logs).exp() + (wanted_means - means).square()
    return (logs - wanted_logs + (spread * (-2 * logs).exp() - 1) / 2).sum(1)


class Remembering(Distribution):
    """A recurrent policy's logits end with the memory that it passes on.

    A policy that gives the same actions and passes on the same memory, step by step, plays whole episodes the
    same way. So methods that hold single steps hold a recurrent policy too.
    """

    def __init__(self, inner: Distribution, memory_size: int) -> None:
        self.inner, self._size, self.logits_per_action = inner, memory_size, inner.logits_per_action

    def split(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        return logits[:, : -self._size].contiguous(), logits[:, -self._size :]

    def mask(self, logits: Tensor, limits: Tensor) -> Tensor:
        own, memory = self.split(logits)
        return torch.cat([self.inner.mask(own, limits), memory], 1)

    def draw(self, logits: np.ndarray, limits: np.ndarray, uniforms: np.ndarray) -> Drawn:
        return self.inner.draw(np.ascontiguousarray(logits[:, : -self._size]), limits, uniforms)

    def divergence(self, targets: Tensor, logits: Tensor) -> Tensor:
        return self.divergences(targets, logits).mean()

    def divergences(self, targets: Tensor, logits: Tensor) -> Tensor:
        (wanted, wanted_memory), (own, memory) = self.split(targets.detach()), self.split(logits)
        return self.inner.divergences(wanted, own) + (memory - wanted_memory).square().sum(1) / 2

    def settled(self, logits: Tensor, limits: Tensor, rng: np.random.Generator) -> Tensor:
        own, memory = self.split(logits)
        return torch.cat([self.inner.settled(own, limits, rng), memory], 1)

    @property
    def of_actions(self) -> Distribution:
        return self.inner

    def curvature(self, logits: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        own, memory = self.split(logits)
        yield from self.inner.curvature(own)
        yield from ((unit, torch.ones_like(unit)) for unit in memory.unbind(1))
