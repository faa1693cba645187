"""The methods that help a task start: novelty, best-start and shrink-perturb."""

import pytest
import torch

from clrl import Task
from clrl.agents.batch import Batch
from clrl.agents.methods import BestStart, Novelty, ShrinkPerturb
from clrl.agents.novelty import Counts, Distillation
from tests.helpers import DOOR_KEY, EMPTY, Corridor, finish, quick, start, started


def seeing(things, ends, rewards=None):
    views = torch.tensor(things, dtype=torch.uint8)[:, None, None, None].expand(-1, 7, 7, 3).contiguous()
    rewards = torch.tensor(rewards or [0.0] * len(things))
    return Batch(
        observations=views,
        next_observations=views,
        ends=torch.tensor(ends).bool(),
        rewards=rewards,
        bonuses=0 * rewards,
    )


def test_a_view_counts_once_an_episode_and_less_each_time():
    counts = Counts(started(n_envs=1)[0].learner)
    assert counts(seeing([1, 1, 2, 1, 1, 1], [0, 0, 1, 1, 0, 0])).tolist() == pytest.approx(
        [1, 0, 1, 2**-0.5, 3**-0.5, 0]
    )


def test_a_familiar_vector_is_less_new_than_a_strange_one():
    measure = Distillation(started([Corridor])[0].learner)
    for _ in range(100):
        measure(Batch(next_observations=torch.ones(8, 2)))
    familiar, strange = measure(Batch(next_observations=torch.tensor([[1.0, 1.0], [-2.0, 1.0]])))
    assert familiar < strange / 100


def test_the_bonus_is_a_share_of_the_score_range_and_fades_as_the_score_rises():
    novelty = started([Task(id=EMPTY, score_range=(0, 10))], n_envs=1, methods=[Novelty(bonus=0.1)])[0].methods[0]
    novelty.observe(early := seeing([1], [1]))
    novelty.learner.recent_score.add(seeing([1] * 200, [1] * 200, [9.0] * 200))
    novelty.observe(late := seeing([2], [0]))
    assert (early.bonuses.item(), late.bonuses.item()) == pytest.approx((1, 1 - 0.9 * (1 - 0.99**200)))


def test_the_bonus_never_enters_a_score():
    result = quick([Task(id=DOOR_KEY, kwargs={"max_steps": 4})], "novelty", overrides={"novelty.bonus": 5})
    assert not result.returns.any()


def test_best_start_goes_on_from_the_snapshot_that_does_best_and_keeps_few():
    agent, sequence = started(
        [Task(make=Corridor, name=name) for name in "abcd"], steps=64_000, methods=[BestStart(snapshots=2)]
    )
    bias = agent.learner.network.actor.layers[-1].bias.data
    for task, lean_right in enumerate([9, 5, -5]):
        bias[1] = lean_right
        agent.methods[0].end_task(task)
    start(agent, sequence, 3)
    assert list(agent.methods[0].kept) == [1, 2]
    assert agent.learner.network.actor.layers[-1].bias[1] == 5
    assert agent.learner.steps == 0.04 * 64_000


def test_shrink_and_perturb_by_hand():
    agent, sequence = started([EMPTY, DOOR_KEY], methods=[ShrinkPerturb(shrink=0.5, perturb=0.1)])
    finish(agent)
    old, fresh = (
        each.actor.layers[1].weight.clone() for each in (agent.learner.network, agent.learner.new_network(key=1))
    )
    start(agent, sequence, 1)
    torch.testing.assert_close(agent.learner.network.actor.layers[1].weight, 0.5 * old + 0.1 * fresh)
