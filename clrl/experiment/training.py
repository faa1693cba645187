"""`train`: check everything, claim a folder, run the loop, write the results."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from clrl.agents.agent import Agent
from clrl.agents.defaults import suited
from clrl.agents.settings import AgentConfig
from clrl.agents.transplant import Transplant
from clrl.config.resolve import (
    AgentLike,
    SequenceLike,
    Steps,
    resolve_agent,
    resolve_sequence,
    with_overrides,
    with_steps,
)
from clrl.config.run import RunConfig
from clrl.evaluation import find_facts
from clrl.experiment import footprint
from clrl.experiment.branching import Branch
from clrl.experiment.callbacks import BoundaryCallback, Callbacks, Metric
from clrl.experiment.continuing import default_folder, stored_run
from clrl.experiment.display import Display
from clrl.experiment.folder import RunFolder
from clrl.experiment.loop import Loop
from clrl.experiment.machine import choose_device, describe_launch, find_device, limited_threads, repeatable
from clrl.experiment.preparing import prepare, why_no_reference
from clrl.experiment.results import Result
from clrl.experiment.writing import write_whole
from clrl.generators import Stream, generator, seeded_globals
from clrl.settings import blaming


def train(
    sequence: SequenceLike,
    agent: AgentLike = "default",
    *,
    seed: int = 0,
    steps: Steps = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    overrides: Mapping[str, Any] | None = None,
    reference: bool = False,
    start_from: str | os.PathLike[str] | BaseAlgorithm | None = None,
    trust: bool = False,
    callbacks: Iterable[BaseCallback | BoundaryCallback] | BaseCallback = (),
    metrics: Mapping[str, Metric] | None = None,
    threads: int = 1,
    progress: bool = True,
) -> Result:
    """Train an agent on a sequence, and return how it did.

    If `out` holds this run already, it resumes, or returns the results of the finished run. If it holds this
    run with fewer tasks, it goes on with the rest. `reference` also trains what `learning_transfer` needs.
    `start_from` is an SB3 model to take the weights of, or `RUN` or `RUN@STRETCH` to branch off.
    """
    tasks, settings = with_overrides(resolve_sequence(sequence), resolve_agent(agent), overrides or {})
    tasks = with_steps(tasks, steps)
    find_device(device)
    own = Callbacks(callbacks, metrics)
    with limited_threads(threads):
        branch = Branch(start_from, trust) if isinstance(start_from, str | os.PathLike) else None
        transplant = None if branch or start_from is None else Transplant(start_from)  # type: ignore[arg-type]
        facts = {task.label: find_facts(task) for task in tasks.distinct}
        settings = suited(transplant.settings(settings) if transplant else settings, facts, tasks.told)
        place, described = choose_device(device, settings, facts)
        with blaming("train"):
            origin, launches = getattr(branch or transplant, "origin", None), [describe_launch(place, threads)]
            config = RunConfig(seed=seed, origin=origin, sequence=tasks, agent=settings, tasks=facts, launches=launches)
        weights = transplant.weights(settings, facts, config.seed) if transplant else None
        trainer = _Trainer(settings, place, described, Display(progress), own, branch, weights)
        return trainer.run(config, None if out is None else RunFolder(out), reference)


@dataclass
class _Trainer:
    """`settings` may hold the user's method objects, where a config has only their names and options."""

    settings: AgentConfig
    device: torch.device
    device_words: str
    display: Display
    callbacks: Callbacks = field(default_factory=Callbacks)
    branch: Branch | None = None
    first_weights: dict[str, torch.Tensor] | None = None

    def _new_agent(self, config: RunConfig) -> Agent:
        return Agent(self.settings, config.facts, config.seed, self.device, self.first_weights, config.sequence.told)

    def run(self, config: RunConfig, folder: RunFolder | None, reference: bool) -> Result:
        with repeatable(self.device), seeded_globals(generator(config.seed, Stream.GLOBAL)):
            agent, config, need = prepare(
                config.model_copy(update={"agent": self.settings}), self.device, self.first_weights
            )
            for name in self.branch.check(config, agent, self._new_agent(config)) if self.branch else ():
                self.display.say(f"{name} joins here, and knows nothing of the stretches before.")
            folder = folder or default_folder(config, agent.schedule)
            # Before the lock too, so that a refusal leaves nothing behind.
            stored_run(folder, config, agent.schedule)
            if need >= 2**30:
                self.display.say(f"The agent takes up to about {footprint.show_bytes(need)} of memory.")
            with folder.locked():
                return self._run_in(folder, config, agent, reference)

    def _run_in(self, folder: RunFolder, config: RunConfig, agent: Agent, reference: bool) -> Result:
        stored, stretches = stored_run(folder, config, agent.schedule), agent.schedule(config.sequence.stretches())
        if reference and (cause := why_no_reference(config, stretches)):
            self.display.say(f"{cause} have no learning_transfer, so no reference is trained.")
            reference = False
        finished = _finished(folder, len(stretches)) if stored else None
        if finished and (finished.has_reference or not reference) and not self.callbacks.metrics:
            self.display.say(f"{folder.path} is already finished.")
            return finished
        if stored:
            facts = config.tasks
            config = config.model_copy(
                update={"tasks": facts | stored.tasks, "launches": stored.launches + config.launches}
            )
            # Another machine may measure a task a little differently, and the weights were learned on these.
            agent = agent if config.tasks == facts else self._new_agent(config)
        elif self.branch:
            # First, so that a copy that is cut short is known as this run.
            folder.write_config(config)
        if self.branch:
            self.branch.plant(folder, config, agent)
        loop = Loop(folder, config, agent, self.display, self.callbacks)
        if len(loop.history.boundaries) <= len(stretches):
            folder.results_file.unlink(missing_ok=True)
        folder.write_config(config)
        self._announce(folder, config, resumed=stored is not None)
        loop.run()
        return self._conclude(folder, config, loop, reference, finished)

    def _conclude(
        self, folder: RunFolder, config: RunConfig, loop: Loop, reference: bool, earlier: Result | None
    ) -> Result:
        """The reference and the user's metrics in the `earlier` results of this run are kept."""
        reference_auc = earlier.reference_auc.tolist() if earlier and earlier.has_reference else None
        if reference and not reference_auc:
            reference_auc = [self._reference_auc(folder, config, task) for task in range(len(config.tasks))]
        if reference_auc:
            loop.board.show_transfer(reference_auc)
        loop.board.draw()
        own_metrics = (earlier.own_metrics if earlier else {}) | self.callbacks.measure(loop.history.life())
        result = Result.of(folder.path, config, loop.history, reference_auc, own_metrics)
        write_whole(folder.results_file, result.to_json().encode())
        return result

    def _announce(self, folder: RunFolder, config: RunConfig, resumed: bool) -> None:
        self.display.say(
            f"{'Resuming' if resumed else 'Training'} {config.agent.name} on {config.sequence.name} "
            f"(seed {config.seed}, {self.device_words}) in {folder.path}"
        )
        if unranged := config.unscored_tasks:
            self.display.say(
                f"No score range is known for {', '.join(unranged)}, so only returns are reported. "
                "To get scores, give the task `score_range: [worst, best]`."
            )

    def _reference_auc(self, folder: RunFolder, config: RunConfig, column: int) -> float:
        """How the same agent learns the task when it is the first that it meets."""
        task = config.sequence.distinct[column]
        alone = config.sequence.model_copy(update={"name": task.label, "tasks": [task], "cycles": 1, "order": "fixed"})
        changes = {"sequence": alone, "tasks": {task.label: config.tasks[task.label]}, "launches": config.launches[-1:]}
        afresh = _Trainer(self.settings, self.device, self.device_words, self.display)
        return afresh.run(config.model_copy(update=changes | {"origin": None}), folder.reference(column), False).auc[0]


def _finished(folder: RunFolder, n_stretches: int) -> Result | None:
    """The results, unless there are none or they are those of the run with fewer tasks."""
    result = Result.read(folder.results_file) if folder.results_file.exists() else None
    return result if result and len(result.trained) == n_stretches else None
