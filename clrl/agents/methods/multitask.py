from collections import Counter

from clrl.agents.method import Method
from clrl.envs.sequence import Stretch


class Multitask(Method):
    """All tasks at once, for the same total steps."""

    role = "schedule"
    needs = "nothing"

    def schedule(self, stretches: list[Stretch]) -> list[Stretch]:
        steps: Counter[int] = Counter()
        for stretch in stretches:
            steps.update(stretch.steps_by_task)
        return [Stretch(dict(steps))]
