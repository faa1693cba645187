"""Any environment's spaces, and one agent for unlike ones."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from minigrid.wrappers import RGBImgPartialObsWrapper

import clrl
from clrl import InputError, Task
from clrl.envs.adapters import Interface, Senses
from clrl.envs.making import make_simulator
from clrl.envs.minigrid.missions import VOCABULARY, word_cells, word_numbers
from clrl.envs.reading import read_spaces
from clrl.evaluation import find_facts
from tests.helpers import DOOR_KEY, EMPTY, Corridor, Toy, finish, picture, quick, start, started, tiny, toy

GO_TO_DOOR = "MiniGrid-GoToDoor-5x5-v0"
FLAT = [
    Box(-1, 1, (2, 3)),
    Box(0, 9, ()),
    Discrete(4, start=-2),
    MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]]),
    MultiBinary([2, 2]),
    Tuple([Discrete(2), Box(0, 1, (2,))]),
    Dict(b=Discrete(3), a=Dict(inner=MultiBinary(2), image=Box(0, 1, (3,)))),
]


@pytest.mark.parametrize("space", FLAT, ids=str)
def test_an_observation_is_read_as_gymnasium_flattens_it(space):
    space.seed(0)
    spaces, observation = read_spaces(space, Discrete(2)), space.sample()
    np.testing.assert_array_equal(spaces.read(observation)[0], [gym.spaces.flatten(space, observation)])
    quick([toy("toy", space, Discrete(3, start=5))], steps=32, overrides=tiny("ppo"))
    policy = clrl.load("run", trust=True).policy("toy")
    assert policy.predict(observation)[0] in (5, 6, 7)
    assert policy.predict(gym.vector.utils.batch_space(space, 4).sample())[0].shape == (4,)


@pytest.mark.parametrize(
    ("space", "shape", "place"),
    [
        (picture(8, 9, 3), (8, 9, 3), lambda y, x: (y, x, 2)),
        (picture(4, 8, 9), (8, 9, 4), lambda y, x: (3, y, x)),
        (picture(40, 50), (40, 50, 1), lambda y, x: (y, x)),
        (picture(2, 8, 9, 3), (8, 9, 6), lambda y, x: (1, y, x, 2)),
        (Box(0, 1, (10, 10, 10), bool), (10, 10, 10), lambda y, x: (y, x, 9)),
    ],
)
def test_a_picture_gets_its_channels_last_and_its_full_brightness(space, shape, place):
    spaces, observation = read_spaces(space, Discrete(2)), np.zeros(space.shape, space.dtype)
    observation[place(5, 7)] = space.high.max()
    (read,), _ = spaces.read(observation)
    assert (spaces.observation, read.shape, read.sum(), read[5, 7, -1]) == ("picture", shape, 255, 255)


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        (["CartPole-v1", "Pendulum-v1"], "CartPole-v1 has discrete actions and Pendulum-v1 continuous"),
        ([toy("text", Text(5), Discrete(2))], "task text: its observations hold Text"),
        ([toy("pair", Discrete(2), MultiDiscrete([2, 2]))], "Actions must be Discrete, or a Box of floats"),
    ],
)
def test_spaces_that_no_agent_takes_are_refused_with_the_reason(tasks, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        quick(tasks)
    assert not (tmp_path / "run").exists()


def test_unlike_vectors_are_padded_and_missing_actions_masked():
    agent, sequence = started(["CartPole-v1", "Acrobot-v1", "MountainCar-v0"])
    for index, (width, n_actions) in enumerate([(4, 2), (6, 3), (2, 3)]):
        start(agent, sequence, index)
        played = agent.learner.collect(4)
        assert played.observations.any(0).tolist() == [True] * width + [False] * (6 - width)
        assert played.actions.max() == n_actions - 1


def test_minigrid_shares_an_agent_with_vectors_pictures_and_other_views():
    wide = Task(id=EMPTY, name="wide", kwargs={"agent_view_size": 9})
    whole = Task(id=EMPTY, name="whole", wrappers=["FullyObsWrapper"])
    others = [
        ("CartPole-v1", "vector"),
        (whole, "vector"),
        (wide, "view"),
        (toy("camera", picture(8, 8, 1), Discrete(2)), "picture"),
    ]
    for index, (other, kind) in enumerate(others):
        quick([EMPTY, other], steps=32, out=f"{index}", overrides=tiny("ppo"))
        assert clrl.load(f"{index}", trust=True).learner.spaces.observation == kind


def test_a_small_view_keeps_the_agent_at_the_middle_of_the_near_edge():
    tasks = {str(size): find_facts(Task(id=EMPTY, kwargs={"agent_view_size": size})) for size in (3, 7)}
    view = torch.zeros(1, 3, 3, 3, dtype=torch.uint8)
    view[0, 1, 2, 0] = 5
    assert Interface(tasks, Senses()).adapter("3", tasks["3"])(view, None, None).nonzero().tolist() == [[0, 3, 6, 0]]


def test_continuous_actions_are_scaled_to_the_tasks_bounds():
    bounded = Box(np.float32([[0, -8]]), np.float32([[4, np.inf]]))
    agent, _ = started([Task(make=lambda: Toy(Discrete(2), bounded))], n_envs=2)
    agent.learner.envs.advance(np.float32([[0.5, 20], [-3, -20]]))
    assert [env.taken[0].tolist() for env in agent.learner.envs.simulator.envs] == [[[3, 13]], [[0, -8]]]


@pytest.mark.parametrize(
    "task", [DOOR_KEY, "MiniGrid-ObstructedMaze-1Dlhb-v0", "MiniGrid-LavaGapS7-v0", "BabyAI-GoToLocal-v0"]
)
def test_pixels_are_those_of_minigrids_own_wrapper(task):
    facts, env = find_facts(Task(id=task)), gym.make(task)
    adapter, wrapper = Interface({task: facts}, Senses(pixels=True)).adapter(task, facts), RGBImgPartialObsWrapper(env)
    observation, _ = env.reset(seed=0)
    for action in np.random.default_rng(0).integers(6, size=300):
        ours = adapter(torch.tensor(observation["image"])[None], torch.zeros(1, 0), None)
        np.testing.assert_array_equal(ours.view(56, 56, 3), wrapper.observation(observation)["image"])
        observation, _, *endings, _ = env.step(action)
        observation = env.reset()[0] if any(endings) else observation


def test_every_word_has_a_cell_of_its_own_and_a_mission_ends_in_a_fixed_place():
    assert len(np.unique(word_cells(), axis=0)) == len(word_cells()) and len(set(VOCABULARY)) == len(VOCABULARY)
    assert word_numbers("Get a red key", 5).tolist() == [11, 1, 8, 22, 0]
    assert word_numbers("you must fetch a red key", 7).tolist()[:3] == [11, 1, 8]
    assert len(VOCABULARY) < word_numbers("zebra", 1)[0] < len(word_cells())


@pytest.mark.parametrize(
    ("task", "words"),
    [(GO_TO_DOOR, 7), ("BabyAI-GoToObj-v0", 7), ("MiniGrid-PutNear-6x6-N2-v1", 14), ("MiniGrid-KeyCorridorS3R1-v0", 0)],
)
def test_the_mission_is_an_input_where_a_task_needs_it(task, words):
    agent, _ = started([Task(id=task, levels=[3])], n_envs=2)
    observation, _ = gym.make(task).reset(seed=3)
    view, mission = np.split(agent.learner.envs.observations[0], [7])
    np.testing.assert_array_equal(view, observation["image"])
    np.testing.assert_array_equal(
        mission.reshape(-1, 3), word_cells()[word_numbers(observation["mission"], words)] if words else np.zeros((0, 3))
    )
    if words:
        with pytest.raises(ValueError, match="reads the mission"):
            agent.policy().predict(observation["image"])


def test_a_history_has_the_newest_frame_first_and_nothing_of_the_episode_before():
    agent, _ = started([Corridor], n_envs=2, history=3, normalize_observations=False)
    played = agent.learner.collect(30)[::2]
    times, ended = (played.observations[:, 1::2] * 12).round().tolist(), played.ends.nonzero()[0].item()
    assert times[:4] == [[0, 0, 0], [1, 0, 0], [2, 1, 0], [3, 2, 1]] and times[ended + 1] == [0, 0, 0]
    assert (played.next_observations[ended, 1::2] * 12).round().tolist() == [ended + 1, ended, ended - 1]


def test_normalising_never_moves_and_never_tells_alike_tasks_apart():
    tasks = ["MountainCar-v0", Task(id="MountainCar-v0", name="strong", physics={"force": 0.004})]
    agent, sequence = started(tasks, steps=512, methods=["scratch"])
    assert 0.3 < agent.learner.collect(200).observations.std(0).min() < 2
    finish(agent)
    observations = torch.rand(9, 2)
    before = agent.policy(0).get_distribution(observations).distribution.logits
    start(agent, sequence, 1)
    finish(agent)
    assert torch.equal(agent.policy(0).get_distribution(observations).distribution.logits, before)
    assert torch.equal(*(adapter(observations, None, None) for adapter in agent.learner.adapters))


@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_the_scale_of_a_tasks_rewards_changes_nothing_but_its_returns(algorithm):
    def run(prize):
        tasks = [
            Task(make=Corridor, name="first", score_range=(0, 1)),
            Task(make=Corridor, kwargs={"prize": prize}, score_range=(0, prize)),
        ]
        result = quick(tasks, out=f"{prize}", overrides={"algorithm": algorithm})
        return result.returns[-1, 1] / prize, clrl.load(f"{prize}", trust=True).learner.weights

    torch.testing.assert_close(run(1), run(1024))


def test_stepped_vectors_are_normalised_as_by_the_adapter_and_keep_their_padding_and_label():
    tasks = {name: find_facts(Task(id=name)) for name in ("CartPole-v1", "Acrobot-v1")}
    interface = Interface(tasks, Senses(normalize_observations=True, task_input=True))
    adapter, inner = (
        interface.adapter("CartPole-v1", tasks["CartPole-v1"]),
        make_simulator(Task(id="CartPole-v1"), 4, 0),
    )
    adapted = adapter.adapt(inner)
    adapted.start(range(4), range(4))
    for rows in [0, 1, 2, 3], [3, 1], [2]:
        adapted.step(np.array(rows), np.ones(len(rows), np.int64))
        expected = adapter(torch.from_numpy(inner.observations), torch.zeros(4, 0), None)
        assert expected.shape == (4, 6 + 16)
        np.testing.assert_allclose(adapted.observations, expected, rtol=1e-6)
