"""The small view of an agent that methods get. It knows torch, and no algorithm."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clrl.agents import kernels
from clrl.agents.batch import Batch, Outputs
from clrl.agents.kernels import categorical
from clrl.agents.networks import Mlp, Network, masked, n_inputs
from clrl.agents.optimiser import Adam
from clrl.agents.recent_score import RecentScore
from clrl.agents.settings import AgentConfig
from clrl.envs.spaces import TaskFacts, shared_spaces
from clrl.envs.vec import Envs, Step
from clrl.generators import Stream, generator


class Learner:
    """Tasks are numbered in order of first appearance.

    `network` is the one in training, and `rng` is the methods' own generator, which checkpoints keep.
    """

    envs: Envs

    def __init__(self, config: AgentConfig, tasks: dict[str, TaskFacts], seed: int, device: torch.device) -> None:
        self.config, self.seed, self.device = config, seed, device
        self.task_names, self.task_spaces = list(tasks), [facts.spaces for facts in tasks.values()]
        self.score_ranges = [facts.score_range for facts in tasks.values()]
        self.spaces = shared_spaces(dict(zip(tasks, self.task_spaces, strict=True)))
        self.rng = generator(seed, Stream.METHODS)
        self.steps = self.stretch_start = self.stretch_steps = 0
        self._action_rng = generator(seed, Stream.ACTIONS)
        self._padded = any(task.n_actions < self.spaces.n_actions for task in self.task_spaces)
        self._logged: dict[str, list[float | Tensor]] = defaultdict(list)
        self.recent_score = RecentScore([])
        self.shown: dict[str, np.ndarray] = {}
        self.use(self.new_network())

    def torch_generator(self, *key: int) -> torch.Generator:
        """For initial weights: the same for the same run and key."""
        return torch.Generator().manual_seed(int(generator(self.seed, Stream.WEIGHTS, *key).integers(2**63)))

    def new_network(self, key: int = 0, n_skills: int = 0) -> Network:
        """An untrained network. Key 0 gives the one that the agent started with."""
        towers, rng = self.config.hyperparameters.policy_kwargs.towers, self.torch_generator(key)
        actor = self.new_tower(towers.pi, n_skills + self.spaces.n_actions, 0.01, rng)
        return Network(actor, self.new_tower(towers.vf, 1, 1.0, rng), self.config.blank_inputs)

    def new_tower(self, hidden: list[int], n_outputs: int, last_gain: float, rng: torch.Generator) -> Mlp:
        shape, widths = self.config.hyperparameters.policy_kwargs, [n_inputs(self.spaces), *hidden, n_outputs]
        return Mlp(widths, shape.activation_fn == "tanh", last_gain if shape.ortho_init else None, rng).to(self.device)

    def use(self, network: Network) -> None:
        """Train `network` from now on, with a fresh optimiser over its unfrozen parameters."""
        self.network, self.optimiser = network, Adam(network.parameters())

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

    def mask(self, logits: Tensor, n_actions: Tensor) -> Tensor:
        return masked(logits, n_actions + logits.shape[1] - self.spaces.n_actions) if self._padded else logits

    def outputs(self, states: Batch, network: Network | None = None) -> Outputs:
        logits, values = (network or self.network)(states)
        return Outputs(self.mask(logits, states.n_actions), values)

    def logits(self, states: Batch, network: Network | None = None) -> Tensor:
        """The policy's half of `outputs`."""
        return self.mask((network or self.network).logits(states.observations), states.n_actions)

    def divergence(self, targets: Tensor, logits: Tensor) -> Tensor:
        """The mean KL divergence from the policy with logits `targets` to the one with `logits`."""
        if kernels.apply_to(logits):
            loss, gradient = categorical.divergence(targets.detach().numpy(), logits.detach().numpy())
            return categorical.KnownGradients.apply(loss, [gradient], logits)
        wanted = targets.detach().log_softmax(1)
        return (wanted.exp() * (wanted - logits.log_softmax(1))).sum(1).mean()

    @torch.no_grad()
    def collect(
        self, n_steps: int, network: Network | None = None, on_step: Callable[[Step], None] | None = None
    ) -> Batch:
        """Play `n_steps` in every environment, charged to the stretch. Rows run by step, then by environment."""
        envs, network = self.envs, network or self.network
        seen = np.empty((n_steps, *envs.observations.shape), envs.observations.dtype)
        acts, steps, state = [], [], None
        for observations, uniforms in zip(seen, self._action_rng.random((n_steps, envs.num_envs)), strict=True):
            observations[:] = envs.observations
            *act, state = network.act(torch.from_numpy(observations).to(self.device), envs.n_actions, uniforms, state)
            acts.append(act)
            steps.append(envs.advance(act[0]))
            self.steps += envs.num_envs
            if state is not None:
                state[steps[-1].ended] = 0
            if on_step:
                on_step(steps[-1])
        actions, choices, log_probs = map(np.concatenate, zip(*acts, strict=True))
        reached, rewards, terminated, truncated = map(np.concatenate, list(zip(*steps, strict=True))[:4])
        columns = {
            "observations": seen.reshape(reached.shape),
            "tasks": np.tile(envs.tasks, n_steps),
            "n_actions": np.tile(envs.n_actions, n_steps),
            "actions": actions,
            "choices": choices,
            "log_probs": log_probs,
            "rewards": rewards,
            "bonuses": np.zeros_like(rewards),
            "discounts": np.float32(self.config.hyperparameters.gamma) * ~terminated,
            "next_observations": reached,
            "ends": terminated | truncated,
        }
        return Batch(**{name: torch.from_numpy(column).to(self.device) for name, column in columns.items()})

    def log(self, tag: str, value: float | Tensor) -> None:
        """Show a number in TensorBoard. Those given between two points of a curve are averaged."""
        self._logged[tag].append(value.detach() if isinstance(value, Tensor) else value)

    def show(self, tag: str, views: Tensor) -> None:
        """Draw MiniGrid views in TensorBoard, as a table: `views` has rows, columns, and then a view."""
        if self.spaces.observation == "view":
            self.shown[tag] = views.cpu().numpy()

    def take_logged(self) -> dict[str, float]:
        logged, self._logged = self._logged, defaultdict(list)
        return {tag: sum(map(float, values)) / len(values) for tag, values in logged.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "steps": [self.steps, self.stretch_start, self.stretch_steps],
            "recent_score": self.recent_score.state_dict(),
            "method_rng": self.rng.bit_generator.state,
            "action_rng": self._action_rng.bit_generator.state,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.steps, self.stretch_start, self.stretch_steps = state["steps"]
        self.recent_score.load_state_dict(state["recent_score"])
        self.rng.bit_generator.state = state["method_rng"]
        self._action_rng.bit_generator.state = state["action_rng"]
