from typing import ClassVar, Literal, cast

import numpy as np

from clrl.agents.batch import Batch
from clrl.agents.columns import ColumnNetwork, require_hidden_layers
from clrl.agents.lineage import Lineage
from clrl.agents.method import Method
from clrl.agents.networks import Network
from clrl.agents.probing import probe
from clrl.settings import Count, Share

# At the laterals, in each stretch. Each costs a pass for every earlier column.
_LOOKS = 20


class Progressive(Method):
    """A new column for each task, with lateral adapters from all the earlier, frozen ones (Rusu 2016).

    A column starts `fresh`, as a copy of the `last`, or as a copy of the one that does `best` on its task.
    """

    idle_at_first = True
    role = "networks"
    cannot: ClassVar = ColumnNetwork.cannot
    start: Literal["fresh", "last", "best"] = "best"
    adapter_width: Count = 32
    probe_share: Share = 0.08

    def setup(self) -> None:
        require_hidden_layers(self.learner.config, self.name)
        self.columns = Lineage(self._build)
        self.looks = 0

    def _build(self, task: int, earlier: list[Network]) -> Network:
        plain, rng = self.learner.new_network(key=task), self.learner.torch_generator(task, 2)
        network = ColumnNetwork(plain, self.adapter_width, rng, earlier).to(self.learner.device)
        if earlier and self.start != "fresh":
            network.start_from(earlier[-1])
        return network

    def network(self, task: int) -> Network:
        return self.columns.network(task)

    def start_task(self, task: int) -> None:
        self.looks = 0
        earlier, network = self.columns.sources[::-1], self.columns.start(task)
        if self.start == "best" and task == len(earlier) > 1:
            cast(ColumnNetwork, network).start_from(earlier[np.argmax(probe(self.learner, earlier, self.probe_share))])

    def observe(self, transitions: Batch) -> None:
        network = cast(ColumnNetwork, self.learner.network)
        if network.earlier and self.learner.progress * _LOOKS >= self.looks:
            self.looks += 1
            for name, use in zip(
                self.learner.task_names, network.lateral_use(transitions.observations[-256:]), strict=False
            ):
                self.learner.log(f"laterals/{name}", use)

    def end_task(self, task: int) -> None:
        self.columns.end(task)
