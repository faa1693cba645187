from clrl.agents.batch import Batch
from clrl.agents.fisher import output_sensitivity
from clrl.agents.memory import Recent
from clrl.agents.penalty import Penalty
from clrl.settings import Count, NonNegative


class MAS(Penalty):
    """Memory aware synapses: a weight matters by how much it moves the policy's outputs (Aljundi 2018)."""

    strength: NonNegative = 0.025
    states: Count = 4096

    def setup(self) -> None:
        super().setup()
        self.recent = Recent(self.states)

    def observe(self, transitions: Batch) -> None:
        self.recent.add(transitions.states())
        super().observe(transitions)

    def end_task(self, task: int) -> None:
        self.move_anchor(output_sensitivity(self.learner.network, self.recent.take()))
