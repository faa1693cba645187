"""SB3's DQN, as Double DQN (van Hasselt 2016)."""

import numpy as np
import stable_baselines3
import torch
from torch.nn import functional

from clrl.agents.backends import update
from clrl.agents.backends.off_policy import OffPolicy
from clrl.agents.batch import Batch


class DQN(OffPolicy, stable_baselines3.DQN):  # type: ignore[misc]
    side = "actor"

    def predict(self, *arguments, **options):  # type: ignore[no-untyped-def]
        """The policy has its own small epsilon."""
        return self.policy.predict(*arguments, **options)

    def _explore(self, uniforms: np.ndarray) -> np.ndarray:
        done = min(self.learner.progress / self.exploration_fraction, 1)
        epsilon = self.exploration_initial_eps + done * (self.exploration_final_eps - self.exploration_initial_eps)
        self.exploration_rate = epsilon
        self.learner.log("train/exploration_rate", epsilon)
        return np.where(uniforms < epsilon, 1 + uniforms / (epsilon or 1), -1)

    def _after_playing(self, steps: int) -> None:
        if self._steps_done % self.target_update_interval < steps:
            self._move_target()

    def _update(self, minibatch: Batch, learning_rate: float) -> None:
        learner = self.learner
        outputs, method_terms = update.forward(learner, self.methods, minibatch)
        with torch.no_grad():
            reached = Batch(observations=minibatch.next_observations, n_actions=minibatch.n_actions)
            best = learner.logits(reached).argmax(1, keepdim=True)
            onward = learner.logits(reached, self.target).gather(1, best)[:, 0]
            targets = minibatch.rewards.addcmul(minibatch.discounts, onward)
        loss = functional.smooth_l1_loss(outputs.logits.gather(1, minibatch.choices[:, None])[:, 0], targets)
        self._note_methods(method_terms)
        self._note("loss/dqn", loss)
        update.step(learner, self.methods, [loss, *method_terms.values()], learning_rate, self.max_grad_norm)
