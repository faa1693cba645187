"""SAC, with one kernel in place of autograd wherever the network is plain enough."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from clrl.agents import kernels
from clrl.agents.backends import update
from clrl.agents.backends.sac import SAC
from clrl.agents.batch import Batch
from clrl.agents.kernels import sac
from clrl.agents.layers import Mlp
from clrl.agents.networks import Network

_COLUMNS = ("observations", "n_actions", "choices", "rewards", "discounts", "next_observations")
_ROWS_AT_ONCE = 4096


def _plain_widths(network: Any) -> tuple[np.ndarray, ...] | None:
    """The actor's and a twin's, if all are trained towers of ReLU layers on vectors."""
    towers = [network.actor, *network.critic.children()]
    if type(network) is not Network or not all(part.requires_grad for part in network.parameters()):
        return None
    if not all(type(tower) is Mlp and not tower.tanh and not tower.eyes for tower in towers):
        return None
    return tuple(
        np.array([len(each.stack[0].weight), *(len(layer.bias) for layer in each.stack)]) for each in towers[:2]
    )


class CompiledSAC(SAC):
    """The methods' terms still come from autograd, and join the same gradient."""

    def _copy_target(self) -> None:
        super()._copy_target()
        self._widths: Any = _plain_widths(self.learner.network) if kernels.apply_to(self.learner.weights) else None
        if self._widths:
            self._target_weights = nn.utils.parameters_to_vector(self._followers)
            nn.utils.vector_to_parameters(self._target_weights, self._followers)

    def train(self, gradient_steps: int, batch_size: int = 256) -> None:
        if not self._widths:
            return super().train(gradient_steps, batch_size)
        learning_rate, reports = self.lr_schedule(self._current_progress_remaining), []
        at_once = max(_ROWS_AT_ONCE // batch_size, 1)
        for done in range(0, gradient_steps, at_once):
            size = batch_size * min(gradient_steps - done, at_once)
            drawn = self.replay.sample(size, self.given.n_steps, self._minibatch_rng, self.reward_scales.factors)
            reports += self._updates(drawn, batch_size, learning_rate)
        terms = zip(("loss/critic", "loss/actor", "train/ent_coef"), np.mean(reports, 0).tolist(), strict=True)
        self._report(dict(terms) | {"train/learning_rate": learning_rate})

    def _updates(self, drawn: Batch, size: int, learning_rate: float) -> list[tuple[float, ...]]:
        """One on each `size` rows."""
        learner, heat, reports = self.learner, self._temperature_optimiser, []
        with_terms = [method for method in self.methods if method.overrides("batch", "loss")]
        vectors: Any = tuple(each.numpy() for each in (learner.weights, self._target_weights, learner.gradient))
        columns = [vars(drawn)[name].numpy() for name in _COLUMNS]
        critic_weights = learner.weights[-len(self._target_weights) :]
        log_temperature, temperature_gradient = heat.weights.numpy(), heat.gradient.numpy()
        wanted = -columns[1].reshape(-1, size).mean(1) if isinstance(self.target_entropy, str) else self.target_entropy
        for number, entropy in enumerate(np.broadcast_to(wanted, len(drawn) // size).tolist()):
            rows, temperature = slice(number * size, (number + 1) * size), math.exp(log_temperature[0])
            self._n_updates += 1
            if self.methods:
                learner.optimiser.link()
            terms = update.forward(learner, with_terms, drawn[rows])[1] if with_terms else {}
            noise, transitions = (
                torch.randn(2 * size, columns[2].shape[1]).numpy(),
                tuple(each[rows] for each in columns),
            )
            *losses, log_prob = sac.gradients(self._widths, vectors, transitions, noise, temperature, self.actor_weight)
            reports.append((*losses, temperature))
            self._note_methods(terms)
            update.step(learner, self.methods, terms.values(), learning_rate, math.inf)
            if isinstance(self.ent_coef, str):
                temperature_gradient[0] = -(log_prob + entropy)
                heat.step(learning_rate)
            if self._n_updates % self.target_update_interval == 0:
                self._target_weights.lerp_(critic_weights, self.given.tau)
        return reports
