"""`train`: check everything, claim a folder, run the loop, write the results."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import torch

from clrl.agents.agent import Agent
from clrl.agents.registry import spec_of
from clrl.agents.settings import AgentConfig
from clrl.config.resolve import AgentLike, SequenceLike, resolve_agent, resolve_sequence, with_overrides, with_steps
from clrl.config.run import RunConfig
from clrl.errors import InputError
from clrl.experiment.display import Display
from clrl.experiment.folder import RunFolder, slug, write_whole
from clrl.experiment.loop import Loop
from clrl.experiment.machine import describe_launch, find_device, limited_threads
from clrl.experiment.results import Result
from clrl.experiment.stored import find_facts
from clrl.generators import Stream, generator, seeded_globals
from clrl.settings import blaming


def train(
    sequence: SequenceLike,
    agent: AgentLike = "default",
    *,
    seed: int = 0,
    steps: int | float | str | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    overrides: Mapping[str, Any] | None = None,
    reference: bool = False,
    threads: int = 1,
    progress: bool = True,
) -> Result:
    """Train an agent on a sequence, and return how it did.

    If `out` holds this run already, it resumes, or returns the results of the finished run. If it holds this
    run with fewer tasks, it goes on with the rest. `reference` also trains what `learning_transfer` needs.
    """
    tasks, settings = with_overrides(resolve_sequence(sequence), resolve_agent(agent), overrides or {})
    tasks = tasks if steps is None else with_steps(tasks, steps)
    place = find_device(device)
    with limited_threads(threads):
        with seeded_globals(generator(0, Stream.GLOBAL)):
            facts = {task.label: find_facts(task) for task in tasks.distinct}
        with blaming("train"):
            launches = [describe_launch(place, threads)]
            config = RunConfig(seed=seed, sequence=tasks, agent=settings, tasks=facts, launches=launches)
        trainer = _Trainer(settings, place, Display(progress))
        return trainer.run(config, None if out is None else RunFolder(out), reference)


@dataclass
class _Trainer:
    """`settings` may hold the user's method objects, where a config has only their names and options."""

    settings: AgentConfig
    device: torch.device
    display: Display

    def run(self, config: RunConfig, folder: RunFolder | None, reference: bool) -> Result:
        with seeded_globals(generator(config.seed, Stream.GLOBAL)):
            agent = Agent(self.settings, config.facts, config.seed, self.device)
            agent.schedule(config.sequence.stretches())
            agent.state_dict()  # A method whose state cannot be kept is refused now.
            spelled_out = self.settings.model_copy(update={"methods": [spec_of(method) for method in agent.methods]})
            config = config.model_copy(update={"agent": spelled_out})
            folder = folder or _default_folder(config, agent)
            _stored_run(folder, config, agent)
            with folder.locked():
                return self._run_in(folder, config, agent, reference)

    def _run_in(self, folder: RunFolder, config: RunConfig, agent: Agent, reference: bool) -> Result:
        stored, stretches = _stored_run(folder, config, agent), agent.schedule(config.sequence.stretches())
        if reference and any(stretch.task is None for stretch in stretches):
            self.display.say("Tasks that train at once have no learning_transfer, so no reference is trained.")
            reference = False
        if stored and folder.results_file.exists():
            result = Result.read(folder.results_file)
            if len(result.trained) == len(stretches) and (
                not reference or result.metrics["learning_transfer"] is not None
            ):
                self.display.say(f"{folder.path} is already finished.")
                return result
        if stored:
            config = config.model_copy(
                update={"tasks": config.tasks | stored.tasks, "launches": stored.launches + config.launches}
            )
        loop = Loop(folder, config, agent, self.display)
        if len(loop.history.boundaries) <= len(stretches):
            folder.results_file.unlink(missing_ok=True)
        folder.write_config(config)
        self._announce(folder, config, resumed=stored is not None)
        loop.run()
        if reference:
            loop.board.reference_auc = [self._reference_auc(folder, config, task) for task in range(len(config.tasks))]
            loop.board.rewrite()
        loop.board.draw()
        result = Result.of(folder.path, config, loop.history, loop.board.reference_auc)
        write_whole(folder.results_file, result.to_json().encode())
        return result

    def _announce(self, folder: RunFolder, config: RunConfig, resumed: bool) -> None:
        self.display.say(
            f"{'Resuming' if resumed else 'Training'} {config.agent.name} on {config.sequence.name} "
            f"(seed {config.seed}, {self.device}) in {folder.path}"
        )
        if unranged := [name for name, facts in config.tasks.items() if facts.score_range is None]:
            self.display.say(
                f"No score range is known for {', '.join(unranged)}, so only returns are reported. "
                "To get scores, give the task `score_range: [worst, best]`."
            )

    def _reference_auc(self, folder: RunFolder, config: RunConfig, column: int) -> float:
        """How the same agent learns the task when it is the first that it meets."""
        task = config.sequence.distinct[column]
        alone = config.sequence.model_copy(update={"name": task.label, "tasks": [task], "cycles": 1})
        changes = {"sequence": alone, "tasks": {task.label: config.tasks[task.label]}, "launches": config.launches[-1:]}
        return self.run(config.model_copy(update=changes), folder.reference(column), reference=False).auc[0]


def _stored_run(folder: RunFolder, config: RunConfig, agent: Agent) -> RunConfig | None:
    stored = folder.holds(config)
    if stored:
        old, new = (agent.schedule(each.sequence.stretches()) for each in (stored, config))
        if new[: len(old)] != old:
            raise InputError(
                f"{folder.path} cannot take more tasks: with them, its agent would have trained differently"
            )
    return stored


def _default_folder(config: RunConfig, agent: Agent) -> RunFolder:
    """The first of NAME, NAME-2, NAME-3... that is free or holds this run."""
    name = f"{slug(config.sequence.name)}-{slug(config.agent.name)}-seed{config.seed}"
    for number in count(1):
        folder = RunFolder(Path("runs", name if number == 1 else f"{name}-{number}"))
        with suppress(InputError):
            stored = _stored_run(folder, config, agent)
            if stored is None or stored.sequence.stretches() == config.sequence.stretches():
                break
    return folder
