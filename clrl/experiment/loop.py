"""The loop over stretches: train, evaluate, record, checkpoint."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np

from clrl.agents.agent import Agent
from clrl.agents.routing import Routed
from clrl.config.run import RunConfig
from clrl.envs.building import training_envs
from clrl.envs.online import OnlineScore
from clrl.envs.vec import TaskEnvs
from clrl.errors import InputError, TrainingError
from clrl.experiment import checkpoint, curves
from clrl.experiment.board import Board
from clrl.experiment.callbacks import Callbacks
from clrl.experiment.choosing import Chooser
from clrl.experiment.display import Display, show_score
from clrl.experiment.evaluators import Evaluators
from clrl.experiment.folder import RunFolder
from clrl.experiment.history import ONLINE_SCORE, History
from clrl.experiment.loading import agent_at, load_state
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
        self._folder, self._config, self._agent = folder, config, agent
        self._display, self._callbacks = display, callbacks
        self._tasks, self._settings = config.sequence.distinct, config.sequence.evaluation
        self._evaluators, self._interruption = Evaluators(config, agent.learner.adapters), Interruption()
        self._newest = folder.newest_checkpoint()
        self._resumed = checkpoint.read(self._newest, agent.learner.device) if self._newest else {}
        self.history = History(folder.history_file, config, self._resumed.get("history_length", 0))
        trained = [boundary["trained"] for boundary in self.history.boundaries[1:]]
        if "envs" in self._resumed or self._resumed.get("closing", [0])[0]:
            trained.append(self._resumed["agent"]["task"])
        self._chooser = Chooser(config, agent, trained)
        self._stretches = self._chooser.stretches
        # Where no boundary is told, the episodes that the next stretch goes on with.
        self._running: dict[str, Any] | None = self._resumed.get("running")
        self.board = Board(folder.tensorboard, config, self.history, len(self._stretches), callbacks.measure)
        if self._newest:
            load_state(agent, self._resumed, self._newest)
            self._chooser.load_state_dict(self._resumed["chooser"])
        self._missing_cells = self.history.missing_cells()
        for file in map(folder.boundary_file, self._missing_cells):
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
                    self._train_stretch(index)
                except TrainingError as error:
                    raise TrainingError(f"stopped in {self._describe(index)}: {error}") from error

    def _fill_new_columns(self) -> None:
        learner = self._agent.learner
        for row, tasks in self._missing_cells.items():
            agent = agent_at(self._folder.boundary_file(row), learner.config, self._config, learner.device)
            for task in tasks:
                self._evaluate(agent, task, row)
                self._pause(self._newest or self._folder.boundary_file(row), lambda: self._resumed)

    def _train_stretch(self, index: int) -> None:
        agent, config, midway = self._agent, self._config, self._resumed.pop("envs", None)
        if not midway:
            self._chooser.choose(index)
        stretch, n_envs = self._stretches[index], config.agent.n_envs
        self._online = OnlineScore([(task, config.tasks[task.label]) for task in self._tasks], n_envs)
        self._envs = training_envs(
            config.sequence, stretch, agent.learner.adapters, n_envs, config.seed, index, self._online
        )
        with closing(self._envs) as envs:
            if midway:
                self._note_restarts(envs.load_state_dict(midway))
                if online := self._resumed["online"]:
                    self._online.load_state_dict(online)
                set_global_state(self._resumed["generators"])
                agent.resume(envs)
            else:
                if self._running and stretch.task is not None:
                    self._note_restarts(cast(TaskEnvs, envs).take_over(self._running))
                else:
                    envs.reset()
                agent.start(stretch, envs, agent.learner.steps - self.history.boundaries[-1]["step"])
            self._running, self._logged_at = None, (time.perf_counter(), agent.learner.steps)
            with self._callbacks.joining(agent):
                if unscored := self._resumed.pop("unscored", None):
                    self._score_curves(index, unscored)
                self._learn(index)
            agent.end()
            self._log_training(index)
            if agent.told == "nothing" and stretch.task is not None:
                self._running = envs.state_dict()
        self._close_row(index + 1, stretch.task)

    def _note_restarts(self, restarted: np.ndarray) -> None:
        if restarted.any():
            self._agent.model.forget_episodes(restarted)
            self._record("restart", episodes=int(restarted.sum()))

    def _learn(self, index: int) -> None:
        """At least one rollout, even if methods used up the steps, since `end_task` needs states."""
        agent = self._agent
        while True:
            before = agent.progress
            if (believed := agent.learn_rollout()) is not None:
                self._record("alarm", believed=believed)
            if agent.steps_left <= 0 or self._has_had_enough():
                return
            self._between_rollouts(index, before, agent.progress)

    def _has_had_enough(self) -> bool:
        sequence, done = self._config.sequence, self._agent.learner.steps - self.history.boundaries[-1]["step"]
        if sequence.move_on_at and self._online.latest >= sequence.move_on_at:
            return True
        return sequence.patience is not None and self._online.steps_without_progress(done) >= sequence.patience

    def _between_rollouts(self, index: int, before: float, after: float) -> None:
        """`before` and `after` are the shares of the stretch done at the two ends of the last rollout."""
        if int(after * _LOG_POINTS) > int(before * _LOG_POINTS):
            self._log_training(index)
        self._score_curves(index, curves.tasks_due(self._settings, self._stretches[: index + 1], before, after))

    def _score_curves(self, index: int, unscored: list[int]) -> None:
        def midway() -> dict[str, Any]:
            if self._agent.learner.steps > self._logged_at[1]:
                self._log_training(index, is_point=False)
            return self._state() | {
                "envs": self._envs.state_dict(),
                "online": self._online.state_dict(),
                "unscored": unscored,
            }

        file = self._folder.midway_file(index)
        self._pause(file, midway)
        while unscored:
            score = self._evaluate(self._agent, task := unscored.pop(0), None)
            if task == self._stretches[index].task:
                self._display.scored(score)
            self._pause(file, midway)

    def _evaluate(self, agent: Agent, task: int, row: int | None) -> float:
        policy, evaluator = agent.policy(task), self._evaluators[task]
        played = evaluator.play(policy.player(), self._settings.curve_episodes if row is None else None)._asdict()
        if isinstance(policy.network, Routed) and row == len(self._stretches):
            played["routing"] = self._evaluators.judge_routing(task, policy.network)
        record = self.history.add("evaluation", agent.learner.steps, task=task, row=row, **played)
        # A column that is filled in for an earlier agent is shown when the board is written afresh.
        if agent is self._agent:
            self.board.show(record)
        return self.history.outcome(record).score

    def _record(self, kind: str, **fields: Any) -> None:
        self.board.show(self.history.add(kind, self._agent.learner.steps, **fields))

    def _log_training(self, index: int, is_point: bool = True) -> None:
        """Metrics are made of the online score's points, so a checkpoint, which goes by the clock, adds none."""
        learner, (then, steps_then) = self._agent.learner, self._logged_at
        self._logged_at = time.perf_counter(), learner.steps
        self._agent.model.logger.dump()
        values = learner.take_logged()
        values["speed/steps_per_second"] = (learner.steps - steps_then) / (self._logged_at[0] - then)
        episodes, total_return = self._envs.take_finished()
        if episodes:
            values["train/episode_return"] = total_return / episodes
        if is_point and not math.isnan(score := self._online.take()):
            values[ONLINE_SCORE] = score
        self._record("training", values=values)
        while learner.shown:
            tag, views = learner.shown.popitem()
            self._record("views", tag=tag, views=views.tolist())
        self._display.training(self._describe(index), learner.steps)

    def _close_row(self, row: int, trained: int | None) -> None:
        agent = self._agent
        for task in range(len(self._tasks)):
            if (row, task) not in self.history.cells:
                self._pause(self._folder.unscored_file(row), lambda: self._state() | {"closing": (row, trained)})
                self._evaluate(agent, task, row)
        costs = {"parameters": agent.n_parameters(), "stored_bytes": agent.stored_bytes(), "seconds": self._seconds}
        recorded = self._callbacks.at_boundary(agent, row)
        self._record("boundary", row=row, trained=trained, believed=agent.believed, recorded=recorded, **costs)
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
        return {
            "agent": self._agent.state_dict(),
            "chooser": self._chooser.state_dict(),
            "running": self._running,
            "generators": global_state(),
        }

    @property
    def _seconds(self) -> float:
        return round(time.perf_counter() - self._origin, 3)

    def _describe(self, index: int) -> str:
        task = self._stretches[index].task
        return f"{index + 1}/{len(self._stretches)} {'all tasks' if task is None else self._tasks[task].label}"
