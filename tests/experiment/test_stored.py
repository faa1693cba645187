from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import clrl
from clrl import InputError
from clrl.config.files import presets
from clrl.config.run import FORMAT
from tests.helpers import DOOR_KEY, EMPTY, LAVA, OBSTACLES, Corridor, quick


@pytest.mark.parametrize("agent", presets("agents"))
def test_a_loaded_agent_scores_as_it_did_and_acts_on_the_plain_environment(agent):
    result = quick([EMPTY, OBSTACLES], agent)
    assert clrl.evaluate("run").scores.tolist() == result.scores[-1].tolist()
    assert clrl.evaluate("run", stretch=0).returns.tolist() == result.returns[0].tolist()
    for name in EMPTY, OBSTACLES:
        env, policy, state = gym.make(name), clrl.load("run").policy(name), None
        observation, _ = env.reset(seed=1)
        for deterministic in (False, True) * 5:
            action, state = policy.predict(observation, state=state, deterministic=deterministic)
            assert env.action_space.contains(action)
            observation = env.step(action)[0]


@pytest.mark.parametrize("agent", presets("agents"))
def test_every_preset_trains_on_the_plain_torch_that_a_gpu_runs(agent, plain_torch):
    expected = quick([EMPTY, OBSTACLES, LAVA], agent, "kernels", steps=256)
    plain_torch()
    assert quick([EMPTY, OBSTACLES, LAVA], agent, steps=256).steps == expected.steps
    views = torch.from_numpy(clrl.envs.make_vec(LAVA).reset())
    policies = [clrl.load(run).model.policy.get_distribution(views).distribution.probs for run in ("run", "kernels")]
    torch.testing.assert_close(*policies, atol=0.02, rtol=0)


def test_an_agent_is_scored_on_tasks_that_it_never_met():
    quick([EMPTY, DOOR_KEY], out="short")
    longer = quick([EMPTY, DOOR_KEY, LAVA], out="long")
    assert clrl.evaluate("short", LAVA).scores.tolist() == [longer.scores[2, 2]]
    with pytest.raises(InputError, match="spaces do not fit"):
        clrl.evaluate("short", "CartPole-v1")
    with pytest.raises(InputError, match=f"Did you mean '{DOOR_KEY}'"):
        clrl.load("short").policy("MiniGrid-DoorKey-5x5")


def test_relatedness_is_each_scratch_network_on_each_task():
    result = quick([EMPTY, LAVA], "scratch")
    matrix = clrl.relatedness("run")
    assert np.diag(matrix).tolist() == result.scores[-1].tolist()
    assert matrix[0, 1] == quick([EMPTY, LAVA], out="one").scores[1, 1]


def edit_config(old, new):
    path = Path("run/config.yaml")
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(("old", "new"), [("- ewc:", "- planted:Method:"), (f"id: {EMPTY}", f"id: planted:{EMPTY}")])
def test_code_that_a_run_names_is_not_imported_without_trust(old, new, monkeypatch):
    quick(agent="ewc")
    Path("planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(".")
    edit_config(old, new)
    for use in clrl.load, clrl.evaluate:
        with pytest.raises(InputError, match="trust=True"):
            use("run")
    assert not Path("ran").exists()


def test_a_trusted_run_makes_its_own_environments():
    result = quick([Corridor])
    assert clrl.evaluate("run", trust=True).returns.tolist() == result.returns[-1].tolist()


def test_a_newer_format_and_a_damaged_checkpoint_are_refused():
    quick()
    file = Path("run/checkpoints/stretch-0002.safetensors")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"stretch-0002\.safetensors cannot be read"):
        clrl.load("run")
    edit_config(f"format: {FORMAT}", "format: 99")
    with pytest.raises(InputError, match="Upgrade clrl"):
        clrl.load("run")
