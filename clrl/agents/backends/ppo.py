"""SB3's PPO with a lean rollout and update, and methods joined in."""

import math
from collections.abc import Callable
from typing import Any

import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import ConstantSchedule, LinearSchedule

from clrl.agents.backends import update
from clrl.agents.backends.objective import TERMS, Objective
from clrl.agents.backends.policy import Policy
from clrl.agents.backends.rollout import prepare_rollout
from clrl.agents.batch import Batch
from clrl.agents.learner import Learner
from clrl.agents.method import Method
from clrl.agents.recent_score import RecentScore, fading
from clrl.agents.settings import Linear
from clrl.envs.vec import Envs, Step
from clrl.errors import finite
from clrl.generators import Stream, generator


def _schedule(value: float | Linear) -> Callable[[float], float]:
    return LinearSchedule(value.start, value.end, 1.0) if isinstance(value, Linear) else ConstantSchedule(value)


class PPO(stable_baselines3.PPO):
    """The update is SB3's but for three guards: `reset_values`, `advantage_floor` and `loosening`.

    Normalising advantages blows the critic's noise up to full size whenever there is little else in them:
    before a task's first reward, and once it is mastered. So each stretch starts with every value at 0, and
    the divisor gains a share of the largest return met in the stretch, which suits any scale of reward.

    An inherited policy may give an action that the new task needs almost no chance. The entropy bonus cannot
    mend that, since its gradient shrinks with the chance. That of a divergence from a looser policy does not.
    """

    rollout: Batch

    def __init__(self, learner: Learner, methods: list[Method]) -> None:
        given = learner.config.hyperparameters
        shared = given.model_dump(exclude={"learning_rate", "clip_range", "policy_kwargs", "ent_coef"})
        super().__init__(
            Policy,
            None,  # type: ignore[arg-type]
            learning_rate=_schedule(given.learning_rate),
            clip_range=_schedule(given.clip_range),
            device=learner.device,
            _init_setup_model=False,
            **shared,
        )
        self.learner, self.methods, self.n_envs = learner, methods, learner.config.n_envs
        self._setup_lr_schedule()
        self._entropy_schedule = _schedule(given.ent_coef)
        self.policy = Policy(learner.network, learner.spaces)
        self.observation_space, self.action_space = self.policy.observation_space, self.policy.action_space
        self.rollout_buffer = None  # type: ignore[assignment]
        self._minibatch_rng = generator(learner.seed, Stream.MINIBATCHES)
        self._largest_return = 0.0

    def attach(self, envs: Envs) -> None:
        """Train the learner's present network on `envs`, from the episodes that they are in."""
        self.env = self.learner.envs = envs
        self._last_obs = envs.observations

    def begin_stretch(self) -> None:
        self.policy.network = self.learner.network
        self._largest_return = 0.0
        self.learner.recent_score = RecentScore([self.learner.score_ranges[task] for task in self.learner.envs.tasks])
        if self.learner.config.reset_values:
            self.learner.network.zero_values()

    def learn_rollout(self) -> None:
        """One rollout and its update."""
        # The odd steps go first, so that a stretch never ends on an update from a handful of them.
        left = math.ceil(self.learner.steps_left / self.n_envs)
        self._gather(max(left, 1) % self.n_steps or self.n_steps)
        self._current_progress_remaining = 1 - self.learner.progress
        self.train()

    def collect_rollouts(self, env: Any, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        """For SB3's own `learn`. A callback that asks to stop does so at the end of the rollout."""
        going = []

        def on_step(step: Step) -> None:
            self.num_timesteps += self.n_envs
            dones = step.terminated | step.truncated
            callback.update_locals({"rewards": step.rewards, "dones": dones, "infos": env.infos(step)})
            going.append(callback.on_step())

        self.attach(env)
        callback.on_rollout_start()
        self._gather(n_rollout_steps, on_step)
        callback.on_rollout_end()
        return all(going)

    def _gather(self, n_steps: int, on_step: Callable[[Step], None] | None = None) -> None:
        transitions = self.learner.collect(n_steps, on_step=on_step)
        self.learner.recent_score.add(transitions)
        for method in self.methods:
            method.observe(transitions)
        self.rollout = prepare_rollout(transitions, self.learner.network, self.n_envs, self.gae_lambda)

    def train(self) -> None:
        learner, progress = self.learner, self._current_progress_remaining
        learning_rate = self.lr_schedule(progress)
        self._largest_return = max(self._largest_return, float(self.rollout.returns.abs().max()))
        floor = 1e-8 + learner.config.advantage_floor * self._largest_return if self.normalize_advantage else 0.0
        self.ent_coef = self._entropy_schedule(progress)
        value_clip = learner.config.hyperparameters.clip_range_vf or math.inf
        clip = self.clip_range(progress)  # type: ignore[operator]
        loosening = learner.config.loosening
        need = fading(learner.recent_score.peak, loosening.fade_at) * fading(learner.progress, loosening.until)
        objective = Objective(
            clip, value_clip, self.ent_coef, self.vf_coef, floor, loosening.strength * need, loosening.least_share
        )
        reports, method_reports = [], []
        epochs = (self.rollout.shuffled(self.batch_size, self._minibatch_rng) for _ in range(self.n_epochs))
        for minibatch in (minibatch for epoch in epochs for minibatch in epoch):
            outputs, method_terms = update.forward(learner, self.methods, minibatch)
            loss, report = objective(outputs, minibatch)
            reports.append(report)
            method_reports += [(name, term.detach()) for name, term in method_terms.items()]
            if self.target_kl is not None and report[TERMS.index("train/approx_kl")] > 1.5 * self.target_kl:
                break
            update.step(learner, self.methods, [loss, *method_terms.values()], learning_rate, self.max_grad_norm)
        self._n_updates += self.n_epochs
        self._report(reports, method_reports)
        learner.log("train/learning_rate", learning_rate)

    def _report(self, reports: list[torch.Tensor], method_reports: list[tuple[str, torch.Tensor]]) -> None:
        terms = {
            f"loss/{name}": float(torch.stack([term for owner, term in method_reports if owner == name]).mean())
            for name in dict(method_reports)
        }
        terms |= zip(TERMS, torch.stack(reports).mean(0).tolist(), strict=True)
        for tag, value in terms.items():
            self.learner.log(tag, finite(value, tag))
        finite(float(self.learner.weights.sum()), "the weights")

    def state_dict(self) -> dict[str, Any]:
        return {"minibatch_rng": self._minibatch_rng.bit_generator.state, "largest_return": self._largest_return}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.network = self.learner.network
        self._minibatch_rng.bit_generator.state = state["minibatch_rng"]
        self._largest_return = state["largest_return"]
