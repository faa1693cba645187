import math
from typing import Annotated

import numpy as np
from pydantic import Field

from clrl.agents.paths import Paths


class TaskDrop(Paths):
    """Each task uses a random `share` of each layer's units, and nothing is frozen (Mei 2022)."""

    name = "taskdrop"
    share: Annotated[float, Field(ge=0.01, le=1)] = 0.2

    def pool_width(self, width: int) -> int:
        return math.ceil(width / self.share)

    def start_task(self, task: int) -> None:
        drawn = [np.sort(self.learner.rng.permutation(self.pool_width(width))[:width]) for width in self.widths]
        self.enter(self.paths.get(task, drawn if self.paths else self.path), self.head_for(task))
        self.training = task
