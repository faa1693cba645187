"""Each test runs on a real GPU if there is one, and always on a fake one."""

from contextlib import nullcontext

import pytest
import torch

import clrl
from clrl.agents import Agent, AgentConfig, Batch
from clrl.agents.backends import update
from clrl.agents.registry import built_in
from clrl.evaluation import find_facts
from clrl.experiment import machine
from tests.agents.fake_gpu import CUDA, FakeGpu
from tests.helpers import EMPTY, SETTINGS, outcome, quick, started, tiny, train_with_kills, unlike_tasks

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# The fake one is slow, so each method gets two of these there.
SOME_SETTINGS = [
    ("ppo", "view", "discrete"),
    ("dqn", "picture", "discrete"),
    ("sac", "vector", "continuous"),
    ("recurrent-ppo", "vector", "continuous"),
]
CASES = [
    pytest.param(name, *setting, kind, marks=[needs_gpu] * (kind == "real"))
    for kind, settings in (("fake", SOME_SETTINGS), ("real", SETTINGS))
    for number, (name, method) in enumerate(built_in().items())
    for setting in (settings if kind == "real" else settings[number % 2 :: 2])
    if not method.lacks(setting[0], setting[2] == "continuous")
]


@pytest.fixture
def fake_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    return FakeGpu()


def test_the_fake_gpu_refuses_and_counts_as_a_real_one_would(fake_gpu):
    with fake_gpu:
        there = torch.ones(2, device=CUDA) * 2
        assert there.device == CUDA and not there.is_cpu and fake_gpu.waits == 0
        with pytest.raises(RuntimeError, match="on the GPU and on the CPU"):
            there + torch.ones(2)
        with pytest.raises(TypeError):
            there.numpy()
        assert float(there.sum()) == 4 and there.cpu().numpy().tolist() == [2, 2] and fake_gpu.waits == 2


@pytest.mark.parametrize(("name", "algorithm", "observations", "actions", "kind"), CASES)
def test_a_run_stays_on_the_gpu_and_loads_on_the_cpu(
    name, algorithm, observations, actions, kind, request, monkeypatch
):
    gpu = request.getfixturevalue("fake_gpu") if kind == "fake" else nullcontext()
    waits_at_steps, real_step = {}, update.step

    def step(learner, *arguments):
        waits_at_steps.setdefault(learner.steps, set()).add(getattr(gpu, "waits", 0))
        real_step(learner, *arguments)

    monkeypatch.setattr(update, "step", step)
    tasks = unlike_tasks(observations, actions)
    with gpu:
        result = quick(
            tasks, [name], steps=64, device="cuda", overrides=tiny(algorithm) | {"evaluation.max_episode_steps": 6}
        )
        on_gpu = clrl.load("run", device="cuda", trust=True).learner.weights
        assert on_gpu.is_cuda or not len(on_gpu)
        assert clrl.evaluate("run", tasks, device="cuda", trust=True).returns.tolist() == result.returns[-1].tolist()
        on_gpu = on_gpu.cpu()
    assert {len(waits) for waits in waits_at_steps.values()} == {1}, "the host waited between two minibatches"
    assert torch.equal(clrl.load("run", device="cpu", trust=True).learner.weights, on_gpu)


@pytest.mark.parametrize("kind", ["fake", pytest.param("real", marks=needs_gpu)])
@pytest.mark.parametrize(("algorithm", "observations", "actions"), SOME_SETTINGS)
def test_a_run_goes_on_on_the_other_device(algorithm, observations, actions, kind, request):
    tasks, overrides = unlike_tasks(observations, actions)[::-1], tiny(algorithm) | {"evaluation.max_episode_steps": 6}
    for cycles, device in enumerate(["cpu", "cuda", "cpu"], 1):
        with request.getfixturevalue("fake_gpu") if (kind, device) == ("fake", "cuda") else nullcontext():
            quick(tasks, "default", steps=64, device=device, overrides=overrides | {"cycles": cycles})
    assert outcome("run")[0]["steps"] == 6 * 64


@needs_gpu
@pytest.mark.parametrize("name", built_in())
def test_a_killed_run_ends_with_the_same_bits(name, monkeypatch):
    """At full size, since a GPU's threads race only where there are many."""
    overrides = {"pixels": True, "n_envs": 32, "n_steps": 8, "batch_size": 256, "n_epochs": 1}
    overrides |= {"evaluation.curve_points": 0, "evaluation.max_episode_steps": 6}
    options = {"agent": [name], "steps": 768, "device": "cuda", "overrides": overrides}
    quick(**options)
    assert train_with_kills(monkeypatch, Agent, "learn_rollout", 3, **options) > 0
    assert outcome("killed") == outcome("run")


@needs_gpu
@pytest.mark.parametrize("told", ["labels", "nothing"])
@pytest.mark.parametrize(("algorithm", "observations", "actions"), SETTINGS)
def test_every_backend_adapts_and_resumes_exactly(algorithm, observations, actions, told, monkeypatch):
    tasks = unlike_tasks(observations, actions)
    overrides = tiny(algorithm) | {"told": told, "evaluation.max_episode_steps": 6}
    options = {"sequence": tasks, "agent": "default", "steps": 128, "device": "cuda", "overrides": overrides}
    quick(**options)
    first, second = (clrl.evaluate("run", tasks, adapt=64, device="cuda", trust=True) for _ in range(2))
    assert first.returns.tolist() == second.returns.tolist()
    assert train_with_kills(monkeypatch, Agent, "learn_rollout", 2, **options) > 0
    assert outcome("killed") == outcome("run")


def test_only_a_gpu_run_asks_for_repeatable_sums_and_only_while_it_lasts(fake_gpu, monkeypatch):
    asked, real_step = [], update.step

    def step(*arguments):
        asked.append(torch.are_deterministic_algorithms_enabled())
        real_step(*arguments)

    monkeypatch.setattr(update, "step", step)
    with fake_gpu:
        quick([EMPTY], steps=32, device="cuda", overrides=tiny("ppo"))
        clrl.evaluate("run", adapt=32, device="cuda")
    quick([EMPTY], out="other", steps=32, device="cpu", overrides=tiny("ppo"))
    assert asked == [True] * 4 + [False] * 2


@needs_gpu
@pytest.mark.parametrize("pixels", [False, True])
def test_the_same_weights_give_the_same_outputs(pixels):
    on_cpu, on_gpu = (started(device=device, pixels=pixels)[0].learner for device in ("cpu", "cuda"))
    states = on_gpu.collect(4)
    expected = on_cpu.network(Batch(observations=states.observations.cpu()))
    torch.testing.assert_close(on_gpu.network(states), expected, check_device=False, atol=1e-2, rtol=1e-2)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "cpu, for a small network"),
        ({"pixels": True}, "cuda:0, for pictures"),
        ({"hyperparameters": {"policy_kwargs": {"net_arch": [512]}}}, "cuda:0, for a wide network"),
    ],
)
def test_auto_picks_by_the_workload_and_says_why(settings, said, fake_gpu):
    device, words = machine.choose_device("auto", AgentConfig(**settings), {EMPTY: find_facts(clrl.Task(id=EMPTY))})
    assert words == said and words.startswith(str(device))
