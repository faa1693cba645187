"""A method of your own. An argument sets the steps per task."""

import sys

import clrl


class Tether(clrl.Method):
    """Pull the weights toward where the last task left them."""

    strength: float = 0.01

    def setup(self):
        self.anchor = None

    def end_task(self, task):
        self.anchor = self.learner.weights.clone()

    def before_step(self):
        if self.anchor is not None:
            self.learner.gradient.add_(self.learner.weights - self.anchor, alpha=self.strength)


if __name__ == "__main__":
    clrl.check_method(Tether())
    result = clrl.train("starter", [Tether(strength=0.02)], steps=sys.argv[1] if len(sys.argv) > 1 else None)
    print(f"forgetting: {result.metrics['forgetting']:.2f}")
