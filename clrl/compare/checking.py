"""What `train` would refuse, found for every cell before any trains."""

from dataclasses import dataclass, field
from functools import partial

import torch

from clrl.agents.defaults import suited
from clrl.agents.settings import AgentConfig
from clrl.compare.plan import Cell
from clrl.config.run import RunConfig
from clrl.envs.sequence import Task
from clrl.envs.spaces import TaskFacts
from clrl.errors import InputError
from clrl.evaluation import find_facts
from clrl.experiment.folder import RunFolder
from clrl.experiment.machine import limited_threads
from clrl.experiment.preparing import prepare
from clrl.generators import Stream, generator, seeded_globals
from clrl.report.names import SHUFFLED
from clrl.settings import blaming, given_fields


@dataclass
class Checker:
    """Makes each task and each agent once, however many cells have it."""

    _facts: dict[str, TaskFacts] = field(default_factory=dict)
    _agents: dict[str, AgentConfig] = field(default_factory=dict)

    def config(self, cell: Cell) -> RunConfig:
        """The config that the cell's run will have."""
        with limited_threads(1), seeded_globals(generator(0, Stream.GLOBAL)), blaming(f"agent {cell.agent.name}"):
            facts = {task.label: self._facts_of(task) for task in cell.sequence.distinct}
            config = partial(RunConfig, seed=cell.seed, sequence=cell.sequence, tasks=facts, launches=[])
            if (key := repr((given_fields(cell.agent), cell.sequence))) not in self._agents:
                settings = suited(cell.agent, facts, cell.sequence.told)
                self._agents[key] = prepare(config(agent=settings), torch.device("cpu"))[1].agent
            return config(agent=self._agents[key])

    def _facts_of(self, task: Task) -> TaskFacts:
        if repr(task) not in self._facts:
            self._facts[repr(task)] = find_facts(task)
        return self._facts[repr(task)]


def is_finished(cell: Cell, config: RunConfig) -> bool:
    """Refuses a folder that holds anything but this run, or this run with fewer tasks."""
    if cell.path.parent.is_file():
        raise InputError(f"{cell.path.parent} is a file. Choose another --out")
    folder = RunFolder(cell.path)
    if not (stored := folder.holds(config)):
        return False
    if stored.sequence.name.endswith(SHUFFLED) != config.sequence.name.endswith(SHUFFLED):
        raise InputError(f"{cell.path} holds another run: only one of the two is shuffled. Choose another --out")
    return folder.results_file.is_file() and stored.sequence.stretches() == config.sequence.stretches()
