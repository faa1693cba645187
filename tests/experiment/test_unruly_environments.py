"""Environments that raise, return NaN, or do not follow from their seed."""

import json
import random
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from clrl import Task, TrainingError
from clrl.agents import Agent
from clrl.experiment.folder import RunFolder
from tests.helpers import Corridor, quick, train_with_kills


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda outcome: outcome[9], r"brittle raised IndexError: .*test_unruly_environments\.py, line \d+"),
        (lambda outcome: (outcome[0], np.nan, *outcome[2:]), "brittle returned .* not finite"),
        (lambda outcome: (outcome[0] + np.inf, *outcome[1:]), "brittle returned .* not finite"),
    ],
    ids=["raises", "NaN reward", "infinite observation"],
)
def test_a_failing_environment_is_named_and_the_run_goes_on_once_it_is_mended(fault, cause):
    rows = []

    class Brittle(Corridor):
        def step(self, action):
            return fault(super().step(action)) if rows == [0, 1] else super().step(action)

    options = {"sequence": [Corridor, Task(name="brittle", make=Brittle)]}
    with pytest.raises(TrainingError, match=f"stopped in 2/2 brittle: {cause}"):
        quick(**options, callbacks=[lambda agent, row: rows.append(row)])
    assert RunFolder("run").newest_checkpoint() == RunFolder("run").boundary_file(1)
    rows.clear()
    assert quick(**options).steps == 1280


class Restless(Corridor):
    def observe(self):
        return super().observe() + np.float32(random.SystemRandom().random())


class Moody(Corridor):
    """Looks the same when it is replayed, but pays differently."""

    payments = count()

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, next(self.payments) / 1e5, *rest


@pytest.mark.parametrize(("kind", "algorithm"), [(Restless, "recurrent-ppo"), (Restless, "dqn"), (Moody, "ppo")])
def test_episodes_that_do_not_replay_start_again_and_the_run_records_it(kind, algorithm, monkeypatch):
    deaths = train_with_kills(monkeypatch, Agent, "learn_rollout", 3, sequence=kind, overrides={"algorithm": algorithm})
    records = map(json.loads, Path("killed/history.jsonl").read_text().splitlines())
    restarts = [record["episodes"] for record in records if record["kind"] == "restart"]
    assert len(restarts) == deaths > 0 and (kind is Moody or set(restarts) == {8})
    assert json.loads(Path("killed/results.json").read_text())["restarted_episodes"] == sum(restarts)
