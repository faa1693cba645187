"""The small view of an agent that methods get. It knows torch, and no algorithm."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clrl.agents.batch import Batch, Outputs
from clrl.agents.blueprint import Blueprint
from clrl.agents.defaults import senses_of, suited
from clrl.agents.inputs import on_device
from clrl.agents.layers import Mlp
from clrl.agents.networks import Network
from clrl.agents.optimiser import EPSILON, Adam
from clrl.agents.recent_score import RecentScore
from clrl.agents.recurrent import RecurrentNetwork
from clrl.agents.reward_scales import RewardScales
from clrl.agents.settings import AgentConfig
from clrl.envs.adapters import Interface
from clrl.envs.sequence import Told
from clrl.envs.spaces import TaskFacts
from clrl.envs.unlabelled import Unlabelled
from clrl.envs.vec import Envs, Step
from clrl.generators import Stream, generator

Explore = Callable[[np.ndarray], np.ndarray]


class Learner:
    """Tasks are numbered in the order that they are first met. Without labels, they are the agent's own guesses.

    `network` is the one in training, and `rng` is the methods' own generator, which checkpoints keep.
    `policy_weights` and `policy_gradient` are the actor's part of `weights` and `gradient`, which comes first.
    `running` is what the network keeps between the steps of the episodes in training.
    `rollout_end` is the step that the last observed rollout ended at. If `steps` differs, the next will not join it.
    `is_open_ended` says that nobody tells when a stretch will end, so that its steps are only a guess.
    """

    envs: Envs | Unlabelled

    def __init__(
        self,
        config: AgentConfig,
        tasks: dict[str, TaskFacts],
        seed: int,
        device: torch.device,
        first_weights: dict[str, Tensor] | None = None,
        told: Told = "labels",
    ) -> None:
        self.config, self.seed, self.device = suited(config, tasks, told), seed, device
        self.first_weights = first_weights
        self.task_names, self.task_spaces = list(tasks), [facts.spaces for facts in tasks.values()]
        self.score_ranges = [facts.score_range for facts in tasks.values()]
        self.interface = Interface(tasks, senses_of(self.config))
        self.adapters = [self.interface.adapter(*task) for task in tasks.items()]
        self.blueprint = Blueprint(self.config, self.interface)
        self.spaces, self.distribution = self.interface.spaces, self.blueprint.distribution
        self.running: np.ndarray | None = None
        self.rng = generator(seed, Stream.METHODS)
        self.steps = self.stretch_start = self.stretch_steps = self.rollout_end = 0
        self.is_open_ended = told == "nothing"
        self._action_rng = generator(seed, Stream.ACTIONS)
        self._padded = any(task.n_actions < self.spaces.n_actions for task in self.task_spaces)
        self._logged: dict[str, list[float | Tensor]] = defaultdict(list)
        self.recent_score = RecentScore([])
        self.reward_scales = RewardScales(
            self.config.normalize_rewards, config.algorithm == "sac", self.config.hyperparameters.gamma
        )
        self.shown: dict[str, np.ndarray] = {}
        self.use(self.new_network())

    def torch_generator(self, *key: int) -> torch.Generator:
        """For initial weights: the same for the same run and key."""
        return torch.Generator().manual_seed(int(generator(self.seed, Stream.WEIGHTS, *key).integers(2**63)))

    def new_network(self, key: int = 0, n_skills: int = 0) -> Network:
        """An untrained network. Key 0 gives the one that the agent started with."""
        network = self.blueprint.network(n_skills, self.torch_generator(key)).to(self.device)
        if self.first_weights and not key:
            network.load_state_dict(self.first_weights)
        return network

    def new_tower(self, hidden: list[int], n_outputs: int, last_gain: float, rng: torch.Generator) -> Mlp:
        return self.blueprint.tower(hidden, n_outputs, last_gain, rng).to(self.device)

    def use(self, network: Network) -> None:
        """Train `network` from now on, with a fresh optimiser over its unfrozen parameters."""
        # As in SB3, only PPO departs from torch's own epsilon.
        epsilon = EPSILON if self.config.algorithm.endswith("ppo") else 1e-8
        self.network, self.optimiser = network, Adam(network.parameters(), epsilon)
        count = sum(part.numel() for part in network.actor.parameters() if part.requires_grad)
        self.policy_weights, self.policy_gradient = self.weights[:count], self.gradient[:count]

    @property
    def weights(self) -> Tensor:
        """The trained parameters as one vector. Writing to it changes the network."""
        return self.optimiser.weights

    @property
    def gradient(self) -> Tensor:
        """Their gradient, in the same order."""
        return self.optimiser.gradient

    @property
    def steps_left(self) -> int:
        """Of this stretch."""
        return self.stretch_start + self.stretch_steps - self.steps

    @property
    def progress(self) -> float:
        """The share of this stretch that is done."""
        return min(1 - self.steps_left / self.stretch_steps, 1)

    def states(self, observations: Tensor, tasks: Tensor) -> Batch:
        """Observations from elsewhere, as a batch."""
        n_actions = torch.tensor([spaces.n_actions for spaces in self.task_spaces], device=self.device)
        return Batch(observations=observations, tasks=tasks, n_actions=n_actions[tasks])

    def mask(self, logits: Tensor, n_actions: Tensor, network: Network | None = None) -> Tensor:
        return (
            self.distribution.mask(logits, n_actions + (network or self.network).n_skills) if self._padded else logits
        )

    def outputs(self, states: Batch, network: Network | None = None) -> Outputs:
        logits, values = (network or self.network)(states)
        return Outputs(self.mask(logits, states.n_actions, network), values)

    def logits(self, states: Batch, network: Network | None = None) -> Tensor:
        """The policy's half of `outputs`."""
        return self.mask((network or self.network).logits_of(states), states.n_actions, network)

    def divergence(self, targets: Tensor, logits: Tensor) -> Tensor:
        """The mean KL divergence from the policy with logits `targets` to the one with `logits`."""
        return self.distribution.divergence(targets, logits)

    @torch.no_grad()
    def collect(
        self,
        n_steps: int,
        network: Network | None = None,
        on_step: Callable[[Step], None] | None = None,
        explore: Explore | None = None,
    ) -> Batch:
        """Play `n_steps` in every environment, charged to the stretch. Rows run by step, then by environment.

        `explore` may change the uniforms that the network acts by.
        """
        envs, state, player = self.envs, None if network else self.running, network or self.network
        if state is None and isinstance(player, RecurrentNetwork):
            state = player.blank_memory(envs.num_envs)
        seen = np.empty((n_steps, *envs.observations.shape), envs.observations.dtype)
        acts, steps, states, limits = [], [], [], []
        play = player.player(self.device)
        all_uniforms = self._action_rng.random((n_steps, envs.num_envs))
        for observations, uniforms in zip(seen, explore(all_uniforms) if explore else all_uniforms, strict=True):
            observations[:] = envs.observations
            states.append(state)
            limits.append(envs.n_actions)
            *act, state = play(observations, limits[-1], uniforms, state)
            acts.append(act)
            steps.append(envs.advance(act[0]))
            self.steps += envs.num_envs
            if state is not None:
                state[steps[-1].ended] = 0
            if on_step:
                on_step(steps[-1])
        self.running = None if network else state
        actions, choices, log_probs = map(np.concatenate, zip(*acts, strict=True))
        reached, rewards, terminated, truncated = map(np.concatenate, list(zip(*steps, strict=True))[:4])
        columns = {
            "observations": seen.reshape(reached.shape),
            "tasks": np.tile(envs.tasks, n_steps),
            "n_actions": np.concatenate(limits),
            "actions": actions,
            "choices": choices,
            "log_probs": log_probs,
            "rewards": rewards,
            "bonuses": np.zeros_like(rewards),
            "discounts": np.float32(self.config.hyperparameters.gamma) * ~terminated,
            "next_observations": reached,
            "ends": terminated | truncated,
        }
        if isinstance(player, RecurrentNetwork):
            columns["memories"] = np.concatenate(states)  # type: ignore[arg-type]
        return Batch(**{name: on_device(column, self.device) for name, column in columns.items()})

    def restart_episodes(self) -> None:
        """Begin a new episode in every environment, without ending the one that it is in."""
        self.envs.reset()
        self.forget_episodes(slice(None))
        self.rollout_end = -1

    def forget_episodes(self, restarted: np.ndarray | slice) -> None:
        """Drop what was kept of the episodes that these environments were in."""
        if self.running is not None:
            self.running[restarted] = 0
        self.recent_score.forget_episodes(restarted)
        self.reward_scales.forget_episodes(restarted)

    def log(self, tag: str, value: float | Tensor) -> None:
        """Show a number in TensorBoard. Those given between two points of a curve are averaged."""
        self._logged[tag].append(value.detach() if isinstance(value, Tensor) else value)

    def show(self, tag: str, views: Tensor) -> None:
        """Draw MiniGrid views in TensorBoard, as a table: `views` has rows, columns, and then a view."""
        if self.spaces.observation == "view":
            self.shown[tag] = views[:, :, : views.shape[3]].cpu().numpy()

    def take_logged(self) -> dict[str, float]:
        logged, self._logged = self._logged, defaultdict(list)
        return {tag: sum(map(float, values)) / len(values) for tag, values in logged.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "steps": [self.steps, self.stretch_start, self.stretch_steps],
            "recent_score": self.recent_score.state_dict(),
            "running": self.running,
            "first_weights": self.first_weights,
            "method_rng": self.rng.bit_generator.state,
            "action_rng": self._action_rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.steps, self.stretch_start, self.stretch_steps = state["steps"]
        self.running, self.rollout_end = state["running"], self.steps
        self.recent_score.load_state_dict(state["recent_score"])
        self.rng.bit_generator.state = state["method_rng"]
        self._action_rng.bit_generator.state = state["action_rng"]
