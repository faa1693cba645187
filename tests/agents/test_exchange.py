"""Weights from an SB3 model, and policies for use without clrl."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Discrete

import clrl
from clrl import InputError
from clrl.agents.transplant import Transplant
from tests.helpers import BRIEF, EMPTY, OBSERVATIONS, ROOT, Toy, picture, quick, tiny, unlike_tasks


def camera():
    return Toy(picture(40, 36, 3), Discrete(3))


def stock_model(kind, task, policy="MlpPolicy", **options):
    env = clrl.envs.make_vec(task, 1) if task == EMPTY else task() if callable(task) else gym.make(task)
    model = kind(policy, env, device="cpu", seed=0, **options | ({} if kind is sb3.PPO else {"buffer_size": 10}))
    for part in model.policy.parameters():
        part.data += 0.02 * torch.randn_like(part)
    return model


@pytest.mark.parametrize(
    ("kind", "tasks", "policy"),
    [
        (sb3.PPO, ["CartPole-v1", "Acrobot-v1"], "MlpPolicy"),
        (sb3.PPO, ["Pendulum-v1"], "MlpPolicy"),
        (sb3.PPO, [EMPTY], "MlpPolicy"),
        (sb3.PPO, [camera], "CnnPolicy"),
        (sb3.DQN, ["CartPole-v1"], "MlpPolicy"),
        (sb3.SAC, ["MountainCarContinuous-v0", "Pendulum-v1"], "MlpPolicy"),
    ],
)
@pytest.mark.parametrize("agent", ["finetune", "scratch"])
def test_a_run_starts_as_the_model_acts(kind, tasks, policy, agent):
    model = stock_model(kind, tasks[0], policy)
    overrides = BRIEF | {"n_envs": 2, "evaluation.episodes": 1}
    clrl.train(tasks, agent, steps=8, out="run", start_from=model, overrides=overrides, progress=False)
    ours = clrl.load("run", stretch=0, trust=True).policy(0)
    observations = np.stack([ours.observation_space.sample() for _ in range(50)])
    found, expected = (each.predict(observations, deterministic=True)[0] for each in (ours, model))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    if kind is sb3.PPO:
        actions = torch.tensor(expected)
        theirs = model.policy.evaluate_actions(model.policy.obs_to_tensor(observations)[0], actions)
        torch.testing.assert_close(
            ours.evaluate_actions(torch.tensor(observations), actions)[1:], theirs[1:], atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize(
    ("task", "agent", "cause"),
    [
        ("Acrobot-v1", {}, "first task's actions"),
        ("CartPole-v1", {"algorithm": "dqn"}, "needs algorithm ppo"),
        ("CartPole-v1", {"hyperparameters": {"policy_kwargs": {"net_arch": [8]}}}, "decides net_arch"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(task, agent, cause):
    with pytest.raises(InputError, match=cause):
        clrl.train(task, agent, out="run", start_from=stock_model(sb3.PPO, "CartPole-v1"))
    assert not Path("run").exists()


def test_only_a_model_or_a_run_is_a_start():
    with pytest.raises(InputError, match="SB3's PPO, A2C, DQN or SAC"):
        Transplant(torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("tasks", "agent", "overrides"),
    [
        (["MiniGrid-GoToDoor-5x5-v0"], "finetune", {"history": 2}),
        ([EMPTY, "MiniGrid-LavaGapS5-v0"], "progressive", {"pixels": True, "algorithm": "dqn"}),
        (["Acrobot-v1", "CartPole-v1"], "finetune", {"algorithm": "recurrent-ppo"}),
        (["MountainCarContinuous-v0", "Pendulum-v1"], "scratch", {"algorithm": "sac"}),
        (unlike_tasks("picture", "discrete")[::-1], "finetune", {}),
    ],
)
def test_the_exported_policy_acts_as_the_agent(tasks, agent, overrides):
    quick(tasks, agent, steps=64, overrides=tiny(overrides.get("algorithm", "ppo")) | overrides)
    loaded = clrl.load("run", trust=True)
    loaded.export(None, "policy.pt2")
    files = {"about.json": ""}
    program, policy = torch.export.load("policy.pt2", extra_files=files).module(), loaded.policy()
    about, env = (
        json.loads(files["about.json"]),
        gym.make(tasks[-1]) if isinstance(tasks[-1], str) else tasks[-1].make(),
    )
    others, state = (
        {name: torch.zeros(1, *shape) for name, shape in about["inputs"].items() if name != "observation"},
        None,
    )
    for seed in range(12):
        observation, _ = env.reset(seed=seed)
        if "mission" in others:
            numbers = [about["vocabulary"].index(word) + 1 for word in reversed(observation["mission"].split())]
            others["mission"] = torch.tensor([numbers + [0] * (about["inputs"]["mission"][0] - len(numbers))])
        array = observation["image"] if isinstance(observation, dict) else observation
        outputs = program(torch.tensor(array)[None], **others)
        others |= {"state": outputs["state"]} if "state" in others else {}
        action, state = policy.predict(observation, state, deterministic=True)
        np.testing.assert_allclose(outputs["action"][0].detach(), action, atol=1e-5)


def test_an_export_needs_only_torch_and_overwrites_nothing():
    quick([EMPTY], steps=128)
    clrl.load("run").export(EMPTY, "policy.pt2")
    with pytest.raises(InputError, match="exists"):
        clrl.load("run").export(EMPTY, "policy.pt2")
    script = (
        "import sys, torch; policy = torch.export.load('policy.pt2').module(); "
        "print(policy(torch.ones(5, 7, 7, 3, dtype=torch.uint8))['probabilities'].shape, 'clrl' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "torch.Size([5, 7]) False\n"
    with zipfile.ZipFile("policy.pt2") as archive:
        assert not any(str(ROOT).encode() in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("agent", ["skills", "moe", "hat", "hedge", "pathnet"])
def test_other_networks_export_with_a_picture_and_its_features(agent):
    tasks = unlike_tasks("picture", "discrete")
    quick(tasks, agent, steps=64, overrides=tiny("ppo"))
    loaded = clrl.load("run", trust=True)
    loaded.export("b", "policy.pt2")
    policy, observations = loaded.policy("b"), gym.vector.utils.batch_space(OBSERVATIONS["picture"][1], 3).sample()
    camera, speed = (torch.tensor(observations[key]) for key in ("camera", "speed"))
    found = torch.export.load("policy.pt2").module()(camera, features=speed)["probabilities"]
    torch.testing.assert_close(found, policy.network.action_logits(policy.adapter(camera, speed, None), 2).softmax(1))
