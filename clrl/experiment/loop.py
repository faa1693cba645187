"""The loop over stretches: train, evaluate, record, checkpoint."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

from clrl.agents.agent import Agent
from clrl.config.run import RunConfig
from clrl.envs.sequence import Stretch
from clrl.envs.vec import training_envs
from clrl.errors import InputError, TrainingError
from clrl.experiment import checkpoint
from clrl.experiment.board import Board
from clrl.experiment.callbacks import Callbacks
from clrl.experiment.display import Display, show_score
from clrl.experiment.evaluators import Evaluators
from clrl.experiment.folder import RunFolder
from clrl.experiment.history import History
from clrl.experiment.stored import agent_at, load_state
from clrl.generators import global_state, set_global_state
from clrl.signals import Interruption

CHECKPOINT_SECONDS = 30.0
_LOG_POINTS = 100
_SECONDS_BETWEEN_PICTURES = 20


class Loop:
    """Takes a run from its newest checkpoint, or from nothing, to its end.

    It can be saved at every `_pause`: between rollouts, and between the evaluations of two tasks. A checkpoint
    from inside a stretch has its `envs` and the tasks still `unscored` for the curves. One from inside a boundary
    has the arguments for `closing` its row.
    """

    def __init__(
        self, folder: RunFolder, config: RunConfig, agent: Agent, display: Display, callbacks: Callbacks
    ) -> None:
        self._callbacks = callbacks
        self._folder, self._config, self._agent, self._display = folder, config, agent, display
        self._tasks, self._settings = config.sequence.distinct, config.sequence.evaluation
        self._stretches = agent.schedule(config.sequence.stretches())
        self._evaluators, self._interruption = Evaluators(config, agent.learner.adapters), Interruption()
        self._newest = folder.newest_checkpoint()
        self._resumed = checkpoint.read(self._newest, agent.learner.device) if self._newest else {}
        self.history = History(folder.history_file, config, self._resumed.get("history_length", 0))
        self.board = Board(folder.tensorboard, config, self.history, len(self._stretches), callbacks.measure)
        if self._newest:
            load_state(agent, self._resumed, self._newest)
        for file in map(folder.boundary_file, self._missing_cells()):
            if not file.exists():
                raise InputError(f"{folder.path} cannot take more tasks: they are scored on {file}, which is gone")

    def run(self) -> None:
        self._saved_at = self._drawn_at = time.perf_counter()
        self._origin = self._saved_at - self._resumed.get("seconds", 0)
        progress = self._display.progress(self._agent.learner.steps, sum(each.steps for each in self._stretches))
        with self._interruption.listening(), closing(self._evaluators), progress:
            self._folder.tidy()
            self._fill_new_columns()
            self.board.rewrite()
            if self._resumed:
                set_global_state(self._resumed["generators"])
                # It may hold a second copy of a whole replay buffer.
                del self._resumed["agent"]
            if not self._resumed or "closing" in self._resumed:
                self._close_row(*self._resumed.get("closing", (0, None)))
            for index in range(len(self.history.boundaries) - 1, len(self._stretches)):
                try:
                    self._train_stretch(index, self._stretches[index])
                except TrainingError as error:
                    raise TrainingError(f"stopped in {self._describe(index)}: {error}") from error

    def _missing_cells(self) -> dict[int, list[int]]:
        """For each row that was closed before tasks were added to the run, those tasks."""
        rows, tasks = range(len(self.history.boundaries)), range(len(self._tasks))
        missing = {row: [task for task in tasks if (row, task) not in self.history.cells] for row in rows}
        return {row: tasks for row, tasks in missing.items() if tasks}

    def _fill_new_columns(self) -> None:
        learner = self._agent.learner
        for row, tasks in self._missing_cells().items():
            agent = agent_at(self._folder.boundary_file(row), learner.config, self._config, learner.device)
            for task in tasks:
                self._evaluate(agent, task, row)
                self._pause(self._newest or self._folder.boundary_file(row), lambda: self._resumed)

    def _train_stretch(self, index: int, stretch: Stretch) -> None:
        agent, config = self._agent, self._config
        with closing(
            training_envs(config.sequence, stretch, agent.learner.adapters, config.agent.n_envs, config.seed, index)
        ) as envs:
            if midway := self._resumed.pop("envs", None):
                envs.load_state_dict(midway)
                set_global_state(self._resumed["generators"])
                agent.model.attach(envs)
            else:
                envs.reset()
                agent.start(stretch, envs)
            self._logged_at = time.perf_counter(), agent.learner.steps
            with self._callbacks.joining(agent):
                if unscored := self._resumed.pop("unscored", None):
                    self._score_curves(index, unscored)
                # At least one rollout, even if methods used up the steps, since `end_task` needs states.
                while True:
                    before = agent.learner.progress
                    agent.learn_rollout()
                    if agent.learner.steps_left <= 0:
                        break
                    self._between_rollouts(index, before, agent.learner.progress)
            agent.end()
            self._log_training(index)
        self._close_row(index + 1, stretch.task)

    def _between_rollouts(self, index: int, before: float, after: float) -> None:
        """`before` and `after` are the shares of the stretch done at the two ends of the last rollout."""
        if int(after * _LOG_POINTS) > int(before * _LOG_POINTS):
            self._log_training(index)
        # By the square root, so that points crowd just after the switch, where the stability gap is.
        passed, point = (int(math.sqrt(done) * (self._settings.curve_points + 1)) for done in (before, after))
        self._score_curves(index, self._curve_tasks(index, point) if point > passed else [])

    def _score_curves(self, index: int, unscored: list[int]) -> None:
        def midway() -> dict[str, Any]:
            if self._agent.learner.steps > self._logged_at[1]:
                self._log_training(index)
            return self._state() | {"envs": self._agent.learner.envs.state_dict(), "unscored": unscored}

        file = self._folder.midway_file(index)
        self._pause(file, midway)
        while unscored:
            score = self._evaluate(self._agent, task := unscored.pop(0), None)
            if task == self._stretches[index].task:
                self._display.scored(score)
            self._pause(file, midway)

    def _curve_tasks(self, index: int, point: int) -> list[int]:
        """The task in training and those met before it. When they are too many, the latter take turns."""
        task = self._stretches[index].task
        current = [] if task is None else [task]
        others = sorted({met for stretch in self._stretches[: index + 1] for met in stretch.steps_by_task} - {task})
        room = min(self._settings.curve_tasks - len(current), len(others))
        turn = (index * self._settings.curve_points + point) * room
        return current + sorted(others[(turn + k) % len(others)] for k in range(room))

    def _evaluate(self, agent: Agent, task: int, row: int | None) -> float:
        episodes = self._evaluators[task].play(
            agent.policy(task).choose, self._settings.curve_episodes if row is None else None
        )
        record = self.history.add("evaluation", agent.learner.steps, task=task, row=row, **episodes._asdict())
        self.board.show(record)
        return self.history.score(record)

    def _log_training(self, index: int) -> None:
        learner, (then, steps_then) = self._agent.learner, self._logged_at
        self._logged_at = time.perf_counter(), learner.steps
        self._agent.model.logger.dump()
        values = learner.take_logged()
        values["speed/steps_per_second"] = (learner.steps - steps_then) / (self._logged_at[0] - then)
        episodes, total_return = learner.envs.take_finished()
        if episodes:
            values["train/episode_return"] = total_return / episodes
        self.board.show(self.history.add("training", learner.steps, values=values))
        while learner.shown:
            tag, views = learner.shown.popitem()
            self.board.show(self.history.add("views", learner.steps, tag=tag, views=views.tolist()))
        self._display.training(self._describe(index), learner.steps)

    def _close_row(self, row: int, trained: int | None) -> None:
        agent = self._agent
        for task in range(len(self._tasks)):
            if (row, task) not in self.history.cells:
                self._pause(self._folder.unscored_file(row), lambda: self._state() | {"closing": (row, trained)})
                self._evaluate(agent, task, row)
        costs = {"parameters": agent.n_parameters(), "stored_bytes": agent.stored_bytes(), "seconds": self._seconds}
        recorded = self._callbacks.at_boundary(agent, row)
        self.board.show(
            self.history.add("boundary", agent.learner.steps, row=row, trained=trained, recorded=recorded, **costs)
        )
        self._save(self._folder.boundary_file(row), self._state)
        if row:
            scores = self.history.scores_at(agent.learner.steps)
            own = "" if trained is None else f"score {show_score(scores[trained])}, "
            self._display.say(f"{self._describe(row - 1)}: {own}all tasks {show_score(fmean(scores))}")
            self._display.scored(math.nan)
        if 0 < row < len(self._stretches) and time.perf_counter() - self._drawn_at > _SECONDS_BETWEEN_PICTURES:
            self.board.draw()
            self._drawn_at = time.perf_counter()

    def _pause(self, file: Path, state: Callable[[], dict[str, Any]]) -> None:
        if self._interruption.is_waiting or time.perf_counter() - self._saved_at >= CHECKPOINT_SECONDS:
            self._save(file, state)

    def _save(self, file: Path, state: Callable[[], dict[str, Any]]) -> None:
        """A signal that was waiting for this ends the run here."""
        with self._interruption.saving():
            self._folder.save(file, state() | {"history_length": self.history.sync(), "seconds": self._seconds})
            if self._interruption.is_waiting:
                self._display.say(f"Saved at step {self._agent.learner.steps:,}.")
        self._saved_at = time.perf_counter()

    def _state(self) -> dict[str, Any]:
        return {"agent": self._agent.state_dict(), "generators": global_state()}

    @property
    def _seconds(self) -> float:
        return round(time.perf_counter() - self._origin, 3)

    def _describe(self, index: int) -> str:
        task = self._stretches[index].task
        return f"{index + 1}/{len(self._stretches)} {'all tasks' if task is None else self._tasks[task].label}"
