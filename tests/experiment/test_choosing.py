"""Pools of tasks, and stretches that end at a score."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import clrl
from clrl import InputError, Task
from clrl.agents import Agent
from clrl.experiment.choosing import information_gain
from tests.helpers import DOOR_KEY, EMPTY, LAVA, OBSTACLES, Toy, outcome, quick, train_with_kills


class Steady(Toy):
    """Pays the same whatever is done, and shows the inputs that are `lit`."""

    def __init__(self, pay=0.0, lit=()):
        super().__init__(Box(0, 1, (4,)), Discrete(2))
        self.pay, self.shown = pay, np.isin(range(4), lit).astype(np.float32)

    def reset(self, seed=None, options=None):
        return self.shown, super().reset(seed)[1]

    def step(self, action):
        return self.shown, self.pay, *super().step(action)[2:]


def steady(name, **kwargs):
    return Task(name=name, make=Steady, kwargs=kwargs, score_range=(0, 6))


PAID = [steady("b", pay=0.5), steady("c", pay=0.9), steady("a", pay=0.1)]


@pytest.mark.parametrize(("order", "expected"), [("diversity", "abc"), ("learning-progress", "cba")])
def test_the_next_task_is_chosen_by_its_probe_and_probes_count(order, expected):
    result = quick(PAID, overrides={"order": order, "probe_steps": 96, "cycles": 2})
    assert "".join(result.trained) == expected * 2 and result.tasks == ["b", "c", "a"]
    assert result.boundaries == list(range(0, 7 * 640, 640))
    spent = quick(PAID, out="spent", overrides={"order": order, "probe_steps": 800})
    assert np.diff(spent.boundaries).tolist() == [3 * 800 + 8, 2 * 800 + 8, 640]


def test_information_gain_prefers_what_has_not_been_seen():
    assert information_gain(np.array([1, 0.5]), np.array([3, 0.5])) == pytest.approx(math.log(4 * 2) / 2)
    tasks = [steady("part", lit=[0, 1]), steady("other", lit=[3]), steady("most", lit=[0, 1, 2])]
    overrides = {"order": "information-gain", "probe_steps": 16}
    assert quick(tasks, overrides=overrides).trained == ["most", "other", "part"]


def test_a_random_order_is_the_seeds():
    orders = [quick(PAID, out=f"{k}", seed=k // 2, steps=8, overrides={"order": "random"}).trained for k in range(8)]
    assert orders[::2] == orders[1::2] and len(set(map(tuple, orders))) > 1


def test_a_stretch_ends_once_every_environments_episodes_reach_the_score():
    result = quick(PAID, steps=2560, reference=True, overrides={"move_on_at": 0.45})
    # The first needs all 64 episodes. The second is there with 40, even if the rest score 0.
    assert np.diff(result.boundaries).tolist() == [64 * 6, 256, 2560]
    assert result.metrics["learning_transfer"] is None


def test_a_stretch_ends_when_its_score_has_stopped_rising():
    result = quick([steady("none"), steady("some", pay=0.5)], steps=2560, overrides={"patience": 512})
    # The second's score rises until every environment has ended its eight episodes.
    assert np.diff(result.boundaries).tolist() == [512, 64 * 6 + 512]


@pytest.mark.parametrize("agent", ["progressive", "packnet", "default"])
def test_methods_follow_a_chosen_order_and_resume_exactly(agent, monkeypatch):
    overrides = {"order": "diversity", "probe_steps": 128, "move_on_at": 0.9}
    options = {"sequence": [EMPTY, LAVA, DOOR_KEY, OBSTACLES], "agent": agent, "overrides": overrides, "steps": 896}
    result = quick(**options)
    assert result.trained != result.tasks and clrl.load("run").learner.task_names == result.trained
    assert agent == "default" or result.metrics["forgetting"] == 0
    assert clrl.evaluate("run").returns.tolist() == result.returns[-1].tolist()
    train_with_kills(monkeypatch, Agent, "learn_rollout", 4, **options)
    assert outcome("killed") == outcome("run")


def test_a_pool_takes_more_cycles_but_no_more_tasks():
    quick(PAID[:2], overrides={"order": "random"})
    with pytest.raises(InputError, match="it chose among 2 tasks, and this has 3"):
        quick(PAID, overrides={"order": "random"})
    assert len(quick(PAID[:2], overrides={"order": "random", "cycles": 2}).trained) == 4
