from concurrent.futures import Future

import clrl
from clrl.compare.workers import Workers
from clrl.report import reporting
from tests.helpers import BRIEF, DOOR_KEY, EMPTY, SMALL

# The learning rate is high, so that a few updates move the scores.
TINY = SMALL | BRIEF | {"layouts.pool": 8, "learning_rate": 0.05}
TINY_OPTIONS = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]


class InlineWorkers(Workers):
    slots = capacity = 1

    def __init__(self):
        self.jobs = []

    def submit(self, job):
        self.jobs.append((job.cell.label, job.reference))
        future = Future()
        future.set_result(job.run(job.cell.path))
        return future

    def collect(self, job, done):
        return done.result()

    def close(self):
        """Nothing is left running."""


def skip_figures(monkeypatch):
    """Most tests would only wait for them."""
    kinds = ("metrics", "curves", "tasks", "scores", "transfer", "pairs", "online", "noise", "costs", "resources")
    monkeypatch.setattr(reporting, "draw_section", lambda section: {kind: [] for kind in kinds})


def compare(agents=("finetune", "ewc"), sequence=(EMPTY, DOOR_KEY), **options):
    defaults = {"seeds": 2, "steps": 384, "out": "out", "reference": False, "progress": False}
    return clrl.compare(sequence, agents, overrides=TINY, **defaults | options)


def train(agent, out, sequence=(EMPTY, DOOR_KEY), steps=384, overrides=None, **options):
    """What one cell of `compare` should equal."""
    overrides = TINY | (overrides or {})
    return clrl.train(sequence, agent, out=out, steps=steps, overrides=overrides, progress=False, **options)
