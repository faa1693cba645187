"""A network for each task, built on frozen parts that the tasks before it left."""

from collections.abc import Callable
from typing import Any

from clrl.agents.networks import Network


class Lineage:
    """`build(task, sources)` makes a task's network on the frozen networks of the tasks before it.

    A task that returns trains a copy of its network, so that what later tasks built on never changes.
    """

    def __init__(self, build: Callable[[int, list[Network]], Network]) -> None:
        self._build = build
        self.sources: list[Network] = []
        self._own: dict[int, Network] = {}

    def network(self, task: int) -> Network:
        """For a task that has not been met, the one that it would start from."""
        if task in self._own:
            return self._own[task]
        return self.sources[task] if task < len(self.sources) else self._build(task, list(self.sources))

    def start(self, task: int) -> Network:
        if task not in self._own:
            self._own[task] = self._build(task, self.sources[:task])
            if task < len(self.sources):
                self._own[task].load_state_dict(self.sources[task].state_dict())
        return self._own[task]

    def end(self, task: int) -> None:
        if task == len(self.sources):
            self.sources.append(self._own.pop(task).requires_grad_(False))

    def modules(self) -> list[Network]:
        return [*self.sources, *self._own.values()]

    def state_dict(self) -> dict[str, Any]:
        own = {task: network.state_dict() for task, network in self._own.items()}
        return {"sources": [network.state_dict() for network in self.sources], "own": own}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for task, weights in enumerate(state["sources"]):
            self.start(task).load_state_dict(weights)
            self.end(task)
        for task, weights in state["own"].items():
            self.start(task).load_state_dict(weights)
