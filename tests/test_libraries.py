"""What clrl assumes of Gymnasium, MiniGrid and SB3, and the traps in them that it stays out of."""

import pickle
import random
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

import clrl
from clrl import Task
from clrl.config.files import presets
from clrl.config.resolve import resolve_sequence
from clrl.envs import make_vec
from clrl.evaluation import find_facts
from tests.helpers import EMPTY, quick


def longer_pole(env):
    env.unwrapped.length = np.float32(2)


def double_pay(env):
    step = env.unwrapped.step
    env.unwrapped.step = lambda action: (*(outcome := step(action))[:1], 2.0, *outcome[2:])


@pytest.mark.parametrize("change", [longer_pole, double_pay])
def test_a_cartpole_that_a_user_changed_plays_as_itself(change):
    def make():
        change(env := gym.make("CartPole-v1"))
        return env

    ours, real = make_vec(Task(make=make), 1, seed=3, exact=True), make()
    ours.reset(), real.reset(seed=3)
    for _ in range(5):
        (observations, rewards, *_), (observation, reward, *_) = ours.step(np.ones(1)), real.step(1)
        np.testing.assert_allclose([*observations[0], *rewards], [*observation, reward], atol=1e-6)


def test_set_attr_is_refused_rather_than_lost_on_a_wrapper():
    with pytest.raises(NotImplementedError, match="kwargs"):
        make_vec("CartPole-v1", 2).set_attr("length", 2)


def test_sb3s_wrappers_and_evaluation_take_our_environments_and_policies():
    quick([EMPTY], steps=128)
    envs = VecNormalize(VecMonitor(make_vec(EMPTY, 2)), norm_obs=False)
    returns, lengths = evaluate_policy(clrl.load("run").policy(), envs, 4, False, return_episode_rewards=True)
    assert returns == pytest.approx([(1 - 0.9 * length / 100) * (length < 100) for length in lengths])


def test_no_preset_has_a_minigrid_id_with_flawed_layouts():
    ids = {task.id for name in presets("envs") for task in resolve_sequence(name).tasks}
    assert "MiniGrid-MultiRoom-N4-S5-v1" in ids and "MiniGrid-MultiRoom-N4-S5-v0" not in ids
    assert not [
        each for each in ids if "ObstructedMaze" in each and each.replace("-v0", "-v1") in gym.registry.keys() - {each}
    ]


def test_loading_and_evaluating_unpickle_nothing_and_leave_the_callers_generators_alone(monkeypatch):
    def generators():
        return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))  # noqa: NPY002

    scores, before = quick(["CartPole-v1"], "clone").scores[-1].tolist(), generators()
    for module, name in (pickle, "load"), (pickle, "loads"), (pickle, "Unpickler"), (torch, "load"):
        monkeypatch.delattr(module, name)
    assert clrl.load(Path("run")).learner.steps == 640 and clrl.evaluate("run").scores.tolist() == scores
    assert generators() == before


def test_a_needed_mission_that_a_wrapper_turned_into_numbers_is_refused():
    with pytest.raises(clrl.InputError, match="mission, which must stay text"):
        find_facts(Task(id="MiniGrid-Fetch-5x5-N2-v0", wrappers=["DictObservationSpaceWrapper"]))


def test_a_first_step_that_raises_is_found_before_training():
    with pytest.raises(clrl.InputError, match=f"task {EMPTY}: cannot be made: it raised NotImplementedError"):
        find_facts(Task(id=EMPTY, wrappers=["ActionWrapper"]))
