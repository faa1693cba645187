"""A backend and its methods, as the experiment loop and users see them."""

import os
from pathlib import Path
from typing import Any

import torch

from clrl.agents.backends import backend_class
from clrl.agents.backends.base import Backend
from clrl.agents.backends.policy import Policy
from clrl.agents.learner import Learner
from clrl.agents.networks import Network
from clrl.agents.registry import build_methods
from clrl.agents.settings import AgentConfig
from clrl.agents.state import attributes, export_state, modules_in, restore_state
from clrl.envs.sequence import Stretch
from clrl.envs.spaces import TaskFacts
from clrl.envs.vec import Envs
from clrl.errors import InputError, unknown


class Agent:
    """`model` is the SB3 algorithm, and `tasks` are the names of the tasks that the agent was made for."""

    def __init__(
        self,
        config: AgentConfig,
        tasks: dict[str, TaskFacts],
        seed: int,
        device: torch.device,
        first_weights: dict[str, torch.Tensor] | None = None,
    ) -> None:
        self.tasks = list(tasks)
        self.methods = build_methods(config.methods)
        self.learner = Learner(config, tasks, seed, device, first_weights)
        self.model: Backend = backend_class(config.algorithm)(self.learner, self.methods)
        for method in self.methods:
            if lack := method.lacks(config.algorithm, self.learner.spaces.continuous):
                raise InputError(f"{method.name} {lack}")
            method.learner = self.learner
            method.setup()
        self._task: int | None = None

    def schedule(self, stretches: list[Stretch]) -> list[Stretch]:
        for method in self.methods:
            stretches = method.schedule(stretches)
        mixed = max(len(stretch.steps_by_task) for stretch in stretches)
        if mixed > self.learner.config.n_envs:
            raise InputError(
                f"training {mixed} tasks at once needs an environment for each. Set n_envs to {mixed} or more"
            )
        return stretches

    def start(self, stretch: Stretch, envs: Envs) -> None:
        self._task = stretch.task
        self.learner.stretch_start, self.learner.stretch_steps = self.learner.steps, stretch.steps
        self.model.attach(envs)
        if stretch.task is not None:
            for method in self.methods:
                method.start_task(stretch.task)
        self.learner.use(self.network(stretch.task))
        self.model.act_on(stretch.task or 0)
        self.model.begin_stretch()

    def learn_rollout(self) -> None:
        self.model.learn_rollout()

    def end(self) -> None:
        if self._task is not None:
            for method in self.methods:
                method.end_task(self._task)
        self.model.end_stretch()
        # A method may have frozen or replaced the network.
        self.learner.use(self.network(self._task))

    def network(self, task: int | None) -> Network:
        chosen = [method.network(task) for method in self.methods] if task is not None else []
        return next(filter(None, chosen), self.learner.network)

    def policy(self, task: str | int | None = None, facts: TaskFacts | None = None) -> Policy:
        """The SB3 policy for a task, by name or number. Without one: that of the task trained last.

        For a task that the agent was not made for, give its `facts`. It gets the policy it would start from.
        """
        if facts is not None:
            adapter = self.learner.interface.adapter(str(task), facts)
            return Policy(self.network(self.tasks.index(task) if task in self.tasks else len(self.tasks)), adapter)
        if isinstance(task, str) and task in self.tasks:
            task = self.tasks.index(task)
        elif task is None:
            task = self._task or 0
        if not isinstance(task, int) or not 0 <= task < len(self.tasks):
            raise unknown("task", task, self.tasks)
        return Policy(self.network(task), self.learner.adapters[task])

    def export(self, task: str | int | None, file: str | os.PathLike[str]) -> None:
        """Write a task's policy as a `torch.export` program, which runs without clrl."""
        from clrl.agents.export import export_policy

        export_policy(self.policy(task), Path(file).expanduser())

    def n_parameters(self) -> int:
        modules = [self.learner.network, *modules_in([attributes(method) for method in self.methods])]
        return sum(parameter.numel() for parameter in {part for module in modules for part in module.parameters()})

    def stored_bytes(self) -> int:
        return self.model.stored_bytes() + sum(method.stored_bytes() for method in self.methods)

    def state_dict(self) -> dict[str, Any]:
        return {
            "task": self._task,
            "learner": self.learner.state_dict(),
            "backend": self.model.state_dict(),
            "methods": [export_state(method) for method in self.methods],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._task, self.learner.first_weights = state["task"], state["learner"]["first_weights"]
        for method, method_state in zip(self.methods, state["methods"], strict=True):
            restore_state(method, method_state)
        self.learner.use(self.network(self._task))
        self.learner.load_state_dict(state["learner"])
        self.model.act_on(self._task or 0)
        self.model.load_state_dict(state["backend"])
