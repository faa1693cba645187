import json

import gymnasium as gym
import numpy as np
import pytest

import clrl
from clrl import Task
from clrl.envs.sequence import Evaluation
from clrl.evaluation import Evaluator
from tests.helpers import EMPTY, LAVA, OBSTACLES, Corridor, final_weights, quick


def at_random(observations, uniforms, state):
    return (uniforms * 3).astype(np.int64), None


def test_compiled_and_real_episodes_give_the_same_returns():
    compiled, real = Task(id=LAVA), Task(make=lambda: gym.Wrapper(gym.make(LAVA)))
    played = [Evaluator(task, Evaluation(episodes=32), 0).play(at_random) for task in (compiled, real)]
    assert played[0] == played[1]
    assert 0 < played[0].success == np.mean(np.array(played[0].returns) > 0) < 1


@pytest.mark.parametrize("task", [Task(id=EMPTY), Task(make=Corridor)])
def test_episodes_are_whole_and_the_same_each_time(task):
    evaluator = Evaluator(task, Evaluation(episodes=70), 0)
    returns = evaluator.play(at_random).returns
    assert len(returns) == 70 and len(set(returns)) > 1
    assert evaluator.play(at_random, 10).returns == returns[:10]


def test_how_often_it_runs_leaves_the_weights_the_same():
    class Careless(Corridor):
        def step(self, action):
            return super().step(action if np.random.random() < 0.9 else 0)  # noqa: NPY002

    for name, tasks in {"grids": [EMPTY, LAVA], "own": [Careless]}.items():
        quick(tasks, "clone", f"{name}-rare", overrides={"evaluation.curve_points": 0})
        quick(tasks, "clone", f"{name}-often", overrides={"evaluation.curve_points": 50, "evaluation.episodes": 9})
        assert final_weights(f"{name}-rare").equal(final_weights(f"{name}-often"))


def test_scores_are_returns_scaled_to_the_tasks_range():
    result = quick([EMPTY, OBSTACLES, Task(id=LAVA, score_range=(0.5, 2.5))])
    np.testing.assert_allclose(result.scores, (result.returns - [0, -1, 0.5]) / [1, 2, 2])
    assert result.scores[0, 2] < 0


def test_without_a_range_it_runs_from_random_play_to_the_threshold():
    result = quick("CartPole-v1")
    worst = (result.returns[0, 0] - 475 * result.scores[0, 0]) / (1 - result.scores[0, 0])
    assert 15 < worst < 30
    assert np.isnan(result.success).all()


def test_with_no_range_at_all_scores_are_null_and_it_says_how_to_give_one(capsys):
    result = clrl.train(Corridor, "finetune", steps=64, out="run")
    assert np.isnan(result.scores).all() and np.array_equal(result.returns, result.success)
    assert set(result.metrics.values()) == {None}
    assert "score_range: [worst, best]" in capsys.readouterr().err


def test_a_long_sequence_thins_the_evaluations_inside_a_stretch(tmp_path):
    tasks = [Task(id=EMPTY, name=f"copy {k}") for k in range(5)]
    result = quick(tasks, overrides={"evaluation.curve_tasks": 3})
    records = map(json.loads, (tmp_path / "run/history.jsonl").read_text().splitlines())
    last = [each["task"] for each in records if each.get("row", 0) is None and each["step"] > result.boundaries[-2]]
    assert sorted(last) == [0, 1, 2, 3, 4, 4]
