"""Physics, wrappers, optional packages, and the ways that environments are stepped."""

import importlib.util
import multiprocessing
import sys
import time

import gymnasium as gym
import numpy as np
import pytest

import clrl
from clrl import InputError, Task, TrainingError
from clrl.config.resolve import resolve_sequence
from clrl.envs import making
from clrl.envs.inspection import inspect_task
from clrl.envs.workers import WorkerSimulator
from tests.helpers import EMPTY, Corridor, outcome, quick, tiny


def test_cartpoles_derived_numbers_follow_its_physics():
    env = making.make_env(Task(id="CartPole-v1", physics={"length": {"times": 4}, "masspole": 0.5})).unwrapped
    assert (env.length, env.polemass_length, env.total_mass) == (2, 1, 1.5)


@pytest.mark.parametrize(
    ("physics", "cause"),
    [
        ({"lenght": 1}, "unknown physics key 'lenght'. Did you mean 'length'"),
        ({"screen_width": 1}, "changing screen_width changed nothing"),
        ({"total_mass": 9}, "changing total_mass changed nothing"),
        ({"length": [1, 2]}, r"has the shape \[\], and the new value \[2\]"),
        ({"__class__.gravity": 1}, "unknown physics key '__class__'"),
    ],
)
def test_physics_that_would_change_nothing_is_refused(physics, cause):
    with pytest.raises(InputError, match=cause):
        inspect_task(Task(id="CartPole-v1", physics=physics))
    inspect_task(Task(id="CartPole-v1", physics={"length": 0.5, "gravity": 5}))


def test_wrappers_come_from_a_file_in_order(tmp_path):
    (tmp_path / "tasks.yaml").write_text(
        "tasks:\n  - id: CartPole-v1\n    score_range: [0, 5]\n    wrappers:\n"
        "      - TimeLimit: {max_episode_steps: 5}\n      - TimeAwareObservation\n"
        "      - FrameStackObservation: {stack_size: 2}\n"
    )
    assert quick("tasks.yaml", steps=64).scores.tolist() == [[1], [1]]
    assert clrl.load("run").learner.spaces.shape == (10,)
    with pytest.raises(InputError, match="Did you mean 'TimeLimit'"):
        inspect_task(Task(id="CartPole-v1", wrappers=["TimeLimits"]))


@pytest.mark.parametrize("wrapper", ["minigrid.wrappers:ImgObsWrapper", lambda env: env])
def test_a_run_with_a_users_wrapper_needs_trust(wrapper):
    quick([Task(id=EMPTY, wrappers=[wrapper])], steps=64)
    with pytest.raises(InputError, match="--trust"):
        clrl.load("run")
    assert Task(id=EMPTY, wrappers=[{"RecordVideo": {"video_folder": "elsewhere"}}]).own_code


@pytest.mark.parametrize(
    ("task", "package", "extra"),
    [
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("ContinualWorld/push-v3", "metaworld.env_dict", "metaworld"),
        ("Hopper-v5", "mujoco", "mujoco"),
    ],
)
def test_a_missing_package_gives_the_install_line(task, package, extra, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("gymnasium.envs.mujoco", "clrl.envs.continual"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        inspect_task(Task(id=task))


def play(simulator, n_actions):
    """Everything that a simulator shows, while only some of its rows step."""
    rng, shown = np.random.default_rng(0), []
    simulator.start(range(simulator.size), range(simulator.size))
    for _ in range(150):
        rows = np.flatnonzero(rng.random(simulator.size) < 0.7)
        ended = simulator.step(rows, rng.integers(n_actions, size=len(rows))) if len(rows) else []
        shown.append(
            np.column_stack([simulator.observations, simulator.returns, simulator.terminated, simulator.truncated])
        )
        if ended:
            simulator.start(ended, [None if row else 7 for row in ended])
    simulator.close()
    return np.array(shown)


class Slow(Corridor):
    def __init__(self, noisy=False, fails=False):
        super().__init__()
        self.noisy, self.fails = noisy, fails

    def step(self, action):
        if self.fails and multiprocessing.parent_process():
            raise ZeroDivisionError("in the physics")
        until = time.process_time() + 1e-3
        while time.process_time() < until:
            pass
        self.prize = np.random.rand() if self.noisy else 1  # noqa: NPY002
        observation, _, *rest = super().step(action)
        return observation, self.prize, *rest


@pytest.fixture
def no_workers_yet(monkeypatch):
    """On a busy machine, an environment that another test left open may have been slow enough to get some."""
    monkeypatch.setattr(WorkerSimulator, "_workers", [])
    monkeypatch.setattr(WorkerSimulator, "_open", set())


def test_workers_give_the_same_run_and_leave_no_process(no_workers_yet):
    for workers in 0, 2:
        quick(
            [Task(make=lambda: gym.Wrapper(gym.make("Acrobot-v1", max_episode_steps=9)), workers=workers)],
            out=f"{workers}",
            steps=96,
            overrides=tiny("ppo"),
        )
    assert outcome("0") == outcome("2") and not WorkerSimulator._workers


def test_only_slow_steps_that_follow_from_their_seed_go_to_workers(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    monkeypatch.setattr(multiprocessing, "parent_process", lambda: None)
    tasks = Task(make=Slow), Task(make=Slow, kwargs={"noisy": True}), Task(make=Corridor)
    assert [making._count_workers(task, inspect_task(task), 8) for task in tasks] == [3, 0, 0]


def test_a_failure_in_a_worker_is_named(no_workers_yet):
    with pytest.raises(TrainingError, match="in a worker process, Slow raised ZeroDivisionError: in the physics"):
        quick([Task(make=Slow, kwargs={"fails": True}, workers=1)], steps=32)
    assert not WorkerSimulator._workers


@pytest.mark.parametrize(
    ("preset", "package", "algorithm"),
    [
        ("cheetah", "mujoco", "sac"),
        ("minatar", "minatar", "dqn"),
        ("atari", "ale_py", "ppo"),
        ("cw10", "metaworld", "sac"),
    ],
)
def test_the_presets_of_the_extras_train_and_replay(preset, package, algorithm):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")
    tasks = [task.model_copy(update={"workers": 0}) for task in resolve_sequence(preset).tasks[:2]]
    result = quick(tasks, "default", steps=48, overrides=tiny(algorithm) | {"n_envs": 2, "evaluation.episodes": 2})
    assert np.isfinite(result.scores).all()
    assert clrl.evaluate("run", episodes=2).returns.tolist() == result.returns[-1].tolist()
