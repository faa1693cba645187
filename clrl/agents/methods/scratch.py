from clrl.agents.method import Method
from clrl.agents.networks import Network


class Scratch(Method):
    """A fresh network for each task, all kept."""

    idle_at_first = True
    role = "networks"

    def setup(self) -> None:
        self.networks: dict[int, Network] = {}

    def start_task(self, task: int) -> None:
        self.networks[task] = self.network(task)

    def network(self, task: int) -> Network:
        return self.networks.get(task) or self.learner.new_network(key=task)
