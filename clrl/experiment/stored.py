"""Using a run that is on disk."""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from pydantic import TypeAdapter

from clrl.agents.agent import Agent
from clrl.agents.backends.policy import Policy
from clrl.config.resolve import SequenceLike, resolve_sequence
from clrl.config.run import RunConfig
from clrl.envs.sequence import Evaluation, Task
from clrl.errors import InputError
from clrl.evaluation import Evaluator, find_facts
from clrl.experiment.adapting import Adapting
from clrl.experiment.folder import RunFolder
from clrl.experiment.loading import agent_at, require_boundary, require_trust
from clrl.experiment.machine import choose_device, limited_threads
from clrl.experiment.results import strict_json
from clrl.experiment.scoring import score
from clrl.settings import Whole, blaming

Run = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Scores:
    """An entry for each task. NaN where a task has no score range, or does not report success.

    `adapt` are the steps that the agent could learn each task for first.
    """

    tasks: list[str]
    returns: np.ndarray
    scores: np.ndarray
    success: np.ndarray
    mean_score: float
    episodes: int
    adapt: int = 0

    def to_json(self) -> str:
        return strict_json(vars(self))


def _open(run: Run, stretch: int | None, device: str, trust: bool) -> tuple[Agent, RunConfig]:
    folder = RunFolder(run)
    config = folder.read_config()
    require_trust(folder, config, trust)
    place = choose_device(device, config.agent, config.facts)[0]
    if stretch is None and (newest := folder.newest_checkpoint()):
        # A run in progress may replace its checkpoint while it is being read, so there is a second try.
        with suppress(InputError):
            return agent_at(newest, config.agent, config, place), config
    newest = folder.newest_checkpoint() if stretch is None else None
    file = newest or folder.boundary_file(require_boundary(folder, config, stretch))
    return agent_at(file, config.agent, config, place), config


def load(run: Run, *, stretch: int | None = None, device: str = "auto", trust: bool = False) -> Agent:
    """The run's agent at its newest checkpoint, or as it was after `stretch` stretches."""
    with limited_threads(1):
        return _open(run, stretch, device, trust)[0]


def evaluate(
    run: Run,
    sequence: SequenceLike | None = None,
    *,
    episodes: int | None = None,
    adapt: int | float | str = 0,
    stretch: int | None = None,
    device: str = "auto",
    trust: bool = False,
) -> Scores:
    """Score the run's agent on its own tasks, or on those of another sequence.

    With `adapt`, each task is played by a copy that has first learned it for that many steps.
    """
    with blaming("--adapt"):
        steps = TypeAdapter(Whole).validate_python(adapt)
    with limited_threads(1):
        agent, config = _open(run, stretch, device, trust)
        tasks = (config.sequence if sequence is None else resolve_sequence(sequence)).distinct
        with blaming("--episodes"):
            asked = {} if episodes is None else {"episodes": episodes}
            settings = Evaluation.model_validate(dict(config.sequence.evaluation) | asked)
        facts = [find_facts(task) for task in tasks]
        # Also with `adapt`, so that a task which does not fit is refused before any is learned.
        policies: Iterable[Policy] = [agent.policy(task.label, fact) for task, fact in zip(tasks, facts, strict=True)]
        if steps:
            policies = map(Adapting(RunFolder(run), config, stretch, agent.learner.device, steps).policy, tasks, facts)
        played = []
        for task, policy in zip(tasks, policies, strict=True):
            with closing(Evaluator(task, settings, config.seed, policy.adapter)) as evaluator:
                played.append(evaluator.play(policy.player()))
    returns = [fmean(each.returns) for each in played]
    scores = [score(*each, task, fact) for each, task, fact in zip(played, tasks, facts, strict=True)]
    success = np.array([each.success for each in played], float)
    return Scores(
        [task.label for task in tasks],
        np.array(returns),
        np.array(scores),
        success,
        fmean(scores),
        settings.episodes,
        steps,
    )


def relatedness(run: Run, *, trust: bool = False, tasks: list[Task] | None = None) -> np.ndarray:
    """From a `scratch` run: entry [i, j] is the score on task j of the network trained on task i.

    `tasks` are the run's own as objects, for those whose functions a stored run cannot import.
    """
    with limited_threads(1):
        agent, config = _open(run, None, "cpu", trust)
        if "scratch" not in (method.name for method in agent.methods):
            raise InputError(f"relatedness needs a network for each task, and {run} is not a run of `scratch`")
        if config.sequence.told != "labels":
            raise InputError(f"relatedness needs the network of each task, and {run} was not told the labels")
        columns = []
        for task, adapter in zip(tasks or config.sequence.distinct, agent.learner.adapters, strict=True):
            facts = config.tasks[task.label]
            with closing(Evaluator(task, config.sequence.evaluation, config.seed, adapter)) as evaluator:
                played = [evaluator.play(agent.policy(name, facts).player()) for name in agent.tasks]
            columns.append([score(*each, task, facts) for each in played])
    return np.array(columns).T
