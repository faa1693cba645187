"""From the true tasks, by their columns, to the numbers that the learner and its methods know them by."""

from typing import Any

from clrl.agents.batch import Batch
from clrl.agents.detection import Recogniser, Watcher
from clrl.agents.learner import Learner
from clrl.agents.method import Method
from clrl.envs.sequence import Told
from clrl.envs.unlabelled import Unlabelled
from clrl.errors import InputError


def check_told(methods: list[Method], found: Told, told: Told) -> None:
    """`found` is what the agent knows with its detector."""
    has_router = any(method.overrides("router") for method in methods)
    for method in methods:
        needs = method.least_told()
        if needs == "labels" and told != "labels" and not (has_router and method.role != "schedule"):
            remedy = (
                "" if method.role == "schedule" else " Add the method `gate`, which picks a network for each episode"
            )
            raise InputError(f"{method.name} needs the task labels, and the sequence has `told: {told}`.{remedy}")
        if needs != "nothing" and found == "nothing":
            raise InputError(
                f"{method.name} needs the boundaries, and the sequence has `told: nothing`. "
                "Give the agent a `detection.detector` other than none"
            )


class Labels:
    """The true labels, in the order that the tasks are met. Methods with a part per task count on that order."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self._met = learner, list[int]()
        self._columns = list(range(len(learner.task_names)))

    def number(self, column: int) -> int:
        return self._columns.index(column) if column < len(self._columns) else column

    meet = number

    def admit(self, column: int) -> None:
        """Give a task from a pool the next number, unless it has had one."""
        if column not in self._met:
            learner, old, new = self._learner, self.number(column), len(self._met)
            by_number: list[list[Any]] = [self._columns, learner.task_names, learner.task_spaces, learner.score_ranges]
            for each in by_number:
                each[old], each[new] = each[new], each[old]
            self._met.append(column)

    def state_dict(self) -> dict[str, Any]:
        return {"met": self._met}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for column in state["met"]:
            self.admit(column)


class Guesses:
    """No labels. The learner's tasks are those that the recogniser tells apart, and nothing of it names a true one."""

    def __init__(self, learner: Learner, watches: bool) -> None:
        self._learner, self._watches, self._recogniser = learner, watches, Recogniser(learner)
        self._present = 0
        self._watcher: Watcher | None = None
        count, ranges = learner.config.detection.max_tasks, learner.score_ranges
        ends = [end for each in ranges for end in each or ()]
        learner.task_names = [f"task {number + 1}" for number in range(count)]
        learner.task_spaces = [learner.spaces] * count
        learner.score_ranges = [None if None in ranges else (min(ends), max(ends))] * count
        learner.envs = Unlabelled(learner.config.n_envs)

    def number(self, column: int) -> int:
        return self._present

    def meet(self, column: int) -> int:
        """At a boundary that was told."""
        return self._settle(self._recogniser.identify())

    def suspects(self, transitions: Batch) -> bool:
        return self._watcher is not None and self._watcher.suspects(transitions)

    def judge_alarm(self) -> int | None:
        """The task that has begun, if the watcher has seen a change that a closer look bears out."""
        if self._watcher is None or not (alarm := self._watcher.alarm):
            return None
        before = self._present
        after = self._settle(self._recogniser.identify(before))
        # A task that looks the same and has stopped paying starts again.
        return after if after != before or alarm == "reward" else None

    def _settle(self, number: int) -> int:
        self._take_up(number, int(self._learner.envs.n_actions.max()))
        return number

    def _take_up(self, number: int, n_actions: int) -> None:
        learner, self._present = self._learner, number
        learner.envs.tasks[:] = number
        learner.task_spaces[number] = learner.spaces.model_copy(update={"n_actions": n_actions})
        self._watcher = Watcher(learner, self._recogniser, number) if self._watches else None

    def state_dict(self) -> dict[str, Any]:
        known = self._learner.task_spaces[: len(self._recogniser.signatures)]
        return self._recogniser.state_dict() | {
            "present": self._present,
            "n_actions": [spaces.n_actions for spaces in known],
            "watcher": self._watcher and self._watcher.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._recogniser.load_state_dict(state)
        for number, n_actions in sorted(enumerate(state["n_actions"]), key=lambda pair: pair[0] == state["present"]):
            self._take_up(number, n_actions)
        if self._watcher:
            self._watcher.load_state_dict(state["watcher"])
