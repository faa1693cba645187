from clrl.agents.batch import Batch
from clrl.agents.distillation import Rehearsal, labelled
from clrl.agents.memory import Reservoir, TaskMemory
from clrl.settings import Count


class Clone(Rehearsal):
    """Keep states of each task with the policy's outputs, and stay close to them (ClonEx, Wołczyk 2022)."""

    states_per_task: Count = 10_000
    memory: Count = 50_000

    def setup(self) -> None:
        self.visited = Reservoir(self.states_per_task)
        self.kept = TaskMemory(self.memory)

    def start_task(self, task: int) -> None:
        # A task that comes round again must be free to improve.
        self.kept.forget(task)

    def observe(self, transitions: Batch) -> None:
        self.visited.add(transitions.states(), self.learner.rng)

    def end_task(self, task: int) -> None:
        self.kept.store(labelled(self.learner, self.visited.take()), self.learner.rng)

    def rehearsed(self) -> Batch | None:
        return self.kept.rows

    def stored_bytes(self) -> int:
        return self.kept.nbytes
