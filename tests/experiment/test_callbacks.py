import json
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.monitor import Monitor
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from clrl import InputError
from tests.helpers import final_weights, quick


def charted(tag):
    events = EventAccumulator("run/tensorboard").Reload()
    return [(point.step, point.value) for point in events.Scalars(tag)]


class Counting(BaseCallback):
    def _on_step(self):
        assert len(self.locals["infos"]) == len(self.locals["actions"]) == len(self.locals["dones"]) == 8
        self.logger.record("own/steps", self.num_timesteps)
        self.logger.record("own/words", "left out")
        return True


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_callbacks_and_metrics_reach_the_results_and_tensorboard_and_change_no_weight(algorithm):
    def at_boundary(agent, row):
        return {"own/row": torch.tensor(row), "own/noise": float(torch.rand(()))}

    metrics = {"rows": lambda life: len(life.scores), "undefined": lambda life: float("nan")}
    result = quick(callbacks=[Counting(), at_boundary], metrics=metrics, overrides={"algorithm": algorithm})
    stored = json.loads(Path("run/results.json").read_text())
    assert (stored["metrics"]["rows"], stored["metrics"]["undefined"]) == (3, None)
    assert result.recorded == stored["recorded"]
    assert (result.recorded["own/row"], result.recorded["own/steps"]) == ([0, 1, 2], [None, 640, 1280])
    assert charted("own/row") == [(0, 0), (640, 1), (1280, 2)] and charted("metrics/rows") == [(640, 2), (1280, 3)]
    assert len(charted("own/steps")) >= 10
    quick(out="plain", overrides={"algorithm": algorithm})
    assert torch.equal(final_weights("run"), final_weights("plain"))


def test_sb3s_own_callbacks_work_and_one_that_stops_ends_its_stretch():
    evaluating = EvalCallback(Monitor(gym.make("CartPole-v1")), eval_freq=10, verbose=0, warn=False)
    with pytest.warns(UserWarning, match="not of the same type"):
        result = quick(["CartPole-v1"] * 2, steps=64_000, callbacks=[evaluating, StopTrainingOnMaxEpisodes(1)])
    assert result.boundaries[1] < 1000 and result.boundaries[2] - result.boundaries[1] == 128
    assert result.recorded["eval/mean_reward"][-1] == evaluating.last_mean_reward > 5


def test_a_metric_can_be_added_to_a_finished_run_and_nothing_is_lost():
    first = quick(reference=True, metrics={"one": lambda life: 1})
    assert quick(metrics={"two": lambda life: 2}).metrics == first.metrics | {"two": 2}


@pytest.mark.parametrize(
    "options", [{"callbacks": [Counting]}, {"metrics": {"forgetting": len}}, {"metrics": {"x": 3}}]
)
def test_what_is_no_callback_or_metric_is_refused(options):
    with pytest.raises(InputError, match=r"a callback is|a name of its own"):
        quick(**options)
