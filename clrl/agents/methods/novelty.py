import torch

from clrl.agents.batch import Batch
from clrl.agents.exploration import Exploration
from clrl.agents.novelty import Counts, Distillation
from clrl.settings import NonNegative


class Novelty(Exploration):
    """A bonus for new observations that fades as the task's score rises. It never enters a score.

    `bonus` is a share of the task's score range.
    """

    bonus: NonNegative = 0.02

    def setup(self) -> None:
        super().setup()
        self.measure = (Counts if self.learner.spaces.observation == "view" else Distillation)(self.learner)

    def observe(self, transitions: Batch) -> None:
        super().observe(transitions)
        worst, best = self.score_ranges()
        scale = torch.tensor(self.bonus * self.need * (best - worst), dtype=torch.float32, device=self.learner.device)
        transitions.bonuses += (paid := (scale * self.measure(transitions).view(-1, len(scale))).flatten())
        self.learner.log("novelty/bonus", paid.mean())
