"""Dynamic evaluation: an agent learns a task for a few more steps before it is scored on it."""

from contextlib import closing
from copy import deepcopy

import numpy as np
import torch

from clrl.agents.agent import Agent
from clrl.agents.backends.policy import Policy
from clrl.config.run import RunConfig
from clrl.envs.sequence import Stretch, Task
from clrl.envs.sources import OneTask
from clrl.envs.spaces import TaskFacts
from clrl.envs.vec import TaskEnvs
from clrl.experiment import checkpoint
from clrl.experiment.folder import RunFolder
from clrl.experiment.loading import load_state, require_boundary
from clrl.experiment.machine import repeatable
from clrl.generators import Stream, generator, seeded_globals


class Adapting:
    """Copies of the run's agent at a boundary, each of which learns one task for `steps`."""

    def __init__(
        self, folder: RunFolder, config: RunConfig, stretch: int | None, device: torch.device, steps: int
    ) -> None:
        self._config, self._device, self._steps = config, device, steps
        self._row = require_boundary(folder, config, stretch)
        self._file = folder.boundary_file(self._row)
        self._state = checkpoint.read(self._file, device)

    def policy(self, task: Task, facts: TaskFacts) -> Policy:
        """The copy trains as it does at any new stretch, on training's reset seeds."""
        config, agent = self._config, self._copy_for(task, facts)
        column, adapter = agent.tasks.index(task.label), agent.learner.interface.adapter(task.label, facts)
        agent.admit(column)
        rng, n_envs = generator(config.seed, Stream.PROBES, column), config.agent.n_envs
        source = OneTask(task, column, n_envs, config.sequence.layouts, rng, adapter.facts, adapter)
        seeded = seeded_globals(generator(config.seed, Stream.GLOBAL))
        with repeatable(self._device), seeded, closing(TaskEnvs(source)) as envs:
            envs.reset()
            agent.start(Stretch({column: self._steps}), envs)
            # An agent that is told nothing would take these episodes for the ones that it was in.
            agent.model.forget_episodes(np.ones(n_envs, bool))
            while agent.steps_left > 0:
                agent.learn_rollout()
        return agent.policy(task.label, facts)

    def _copy_for(self, task: Task, facts: TaskFacts) -> Agent:
        """A task that the run does not have comes after its own."""
        config, tasks = self._config, self._config.facts
        tasks.setdefault(task.label, facts)
        agent = Agent(config.agent, tasks, config.seed, self._device, told=config.sequence.told)
        load_state(agent, deepcopy(self._state), self._file)
        if config.sequence.order == "fixed":
            for stretch in agent.schedule(config.sequence.stretches())[: self._row]:
                for met in stretch.steps_by_task:
                    agent.admit(met)
        return agent
