"""The backend against stock SB3, and its guards against collapse."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv

from clrl import Method, Task, TrainingError
from clrl.agents.backends.objective import Objective
from clrl.agents.backends.rollout import prepare_rollout
from clrl.agents.batch import Batch, Outputs
from clrl.agents.distributions import Categorical
from clrl.agents.networks import Network, dense
from tests.helpers import DOOR_KEY, EMPTY, OBSTACLES, Corridor, finish, quick, start, started


class OneHot(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 1, (980,)), gym.spaces.Discrete(7)


def paired_layers(network, policy):
    theirs = [
        *policy.mlp_extractor.policy_net[::2],
        policy.action_net,
        *policy.mlp_extractor.value_net[::2],
        policy.value_net,
    ]
    return zip([*network.actor.layers, *network.critic.layers], theirs, strict=True)


@torch.no_grad()
def fill_buffer(stock, transitions, n_envs):
    """As SB3's own `collect_rollouts` would, with SB3's network."""
    starts = np.ones(n_envs)
    for first in range(0, len(transitions), n_envs):
        step = transitions[first : first + n_envs]
        values, log_probs, _ = stock.policy.evaluate_actions(dense(step.observations), step.actions)
        next_values = stock.policy.predict_values(dense(step.next_observations))[:, 0]
        rewards = step.rewards + stock.gamma * next_values * (step.ends & (step.discounts > 0))
        stock.rollout_buffer.add(
            dense(step.observations).numpy(), step.actions.numpy(), rewards.numpy(), starts, values, log_probs
        )
        starts = step.ends.numpy()
    stock.rollout_buffer.compute_returns_and_advantage(next_values, starts)


@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
@pytest.mark.parametrize("plain", [False, True], ids=["kernels", "plain torch"])
@pytest.mark.parametrize(
    "changes",
    [{}, {"clip_range_vf": 0.05, "normalize_advantage": False, "batch_size": 600}, {"target_kl": 0.002}],
    ids=["reference", "value clipping", "early stop"],
)
def test_one_batch_gives_the_same_step_as_stock_ppo(plain, changes, plain_torch, monkeypatch):
    if plain:
        plain_torch()
    shared = {"n_steps": 32, "batch_size": 512, "n_epochs": 4, "learning_rate": 1e-3, "ent_coef": 0.01} | changes
    task = Task(id=EMPTY, kwargs={"max_steps": 20})
    agent, _ = started(
        [task],
        hyperparameters=shared,
        advantage_floor=0,
        reset_values=False,
        blank_inputs=True,
        loosening={"strength": 0},
    )
    stock = sb3.PPO("MlpPolicy", DummyVecEnv([OneHot] * 64), device="cpu", **shared)
    stock.set_logger(Logger(None, []))
    for ours, theirs in paired_layers(agent.learner.network, stock.policy):
        theirs.load_state_dict({"weight": ours.weight.T, "bias": ours.bias})
    transitions = agent.learner.collect(32)
    assert (transitions.discounts == 0).any() and (transitions.ends & (transitions.discounts > 0)).any()
    fill_buffer(stock, transitions, 64)

    # The same minibatches: SB3 lists its rows by environment, and we by step.
    orders = np.random.default_rng(1)
    monkeypatch.setattr(
        np.random, "permutation", lambda n: np.arange(n).reshape(64, 32).T.ravel()[orders.permutation(n)]
    )
    agent.model._minibatch_rng = np.random.default_rng(1)
    before = agent.learner.weights.clone()
    agent.model.rollout = prepare_rollout(transitions, agent.learner.network, 64, 0.95)
    agent.model.train()
    stock.train()

    assert (agent.learner.weights - before).abs().max() > 9e-4
    for ours, theirs in paired_layers(agent.learner.network, stock.policy):
        torch.testing.assert_close((ours.weight.T, ours.bias), (theirs.weight, theirs.bias), atol=1e-5, rtol=0)


class FirstInput(Network):
    def values(self, observations):
        return observations[:, 0]


def transitions_of(**columns):
    batch = Batch(**{name: torch.tensor(column) for name, column in columns.items()})
    batch.observations, batch.next_observations = batch.observations[:, None], batch.next_observations[:, None]
    batch.tasks = batch.n_actions = batch.log_probs = batch.bonuses = torch.zeros(len(batch))
    return batch


def test_advantages_use_each_discount_and_the_final_observation():
    transitions = transitions_of(
        observations=[1.0, 2.0, 3.0, 4.0],
        next_observations=[2.0, 10.0, 20.0, 30.0],
        choices=[0, 0, 0, 0],
        rewards=[1.0, 0.0, 5.0, 0.0],
        discounts=[0.25, 0.5, 0.0, 0.5],
        ends=[False, True, True, False],
    )
    # Cut off: 0.5 * 10 - 2. Terminal: 5 - 3. Last: 0.5 * 30 - 4. First: 1 + 0.25 * 2 - 1, and 0.125 of the 3.
    assert prepare_rollout(transitions, FirstInput(None, None, False), 1, 0.5).advantages.tolist() == [0.875, 3, 2, 11]


def test_a_choice_that_lasts_many_steps_is_one_semi_markov_transition():
    # Two environments. The first makes a choice that lasts three steps, and the second two that last two.
    transitions = transitions_of(
        observations=[1.0, 2.0, 99.0, 99.0, 99.0, 4.0, 16.0, 99.0],
        next_observations=[99.0, 99.0, 99.0, 99.0, 16.0, 99.0, 8.0, 12.0],
        choices=[0, 1, -1, -1, -1, 2, 3, -1],
        rewards=[1.0, 0.0, 2.0, 6.0, 4.0, 0.0, 0.0, 0.0],
        discounts=[0.5, 0.5, 0.5, 0.0, 0.5, 0.5, 0.5, 0.5],
        ends=[False, False, False, True, False, False, False, False],
    )
    rollout = prepare_rollout(transitions, FirstInput(None, None, False), 2, 0.5)
    assert rollout.choices.tolist() == [0, 1, 2, 3]
    last = 0.5 * 8 - 16
    first = (1 + 0.5 * 2 + 0.25 * 4) + 0.125 * 16 - 1
    assert rollout.advantages.tolist() == [first + 0.5 * 0.125 * last, 0.5 * 6 - 2, 0.25 * 12 - 4, last]


def test_with_no_reward_there_is_no_advantage_to_blow_up():
    agent, _ = started([Task(id=DOOR_KEY, kwargs={"max_steps": 5})], steps=8192)
    finish(agent)
    assert not agent.model.rollout.advantages.any()


def test_the_advantage_floor_suits_any_scale_of_reward():
    def actor_after_an_update(prize, floor):
        task = Task(make=Corridor, kwargs={"prize": prize})
        agent, _ = started([task], advantage_floor=floor, hyperparameters={"max_grad_norm": 1e30})
        finish(agent)
        return list(agent.learner.network.actor.parameters())

    torch.testing.assert_close(actor_after_an_update(1, 0.5), actor_after_an_update(1024, 0.5))
    assert not torch.allclose(actor_after_an_update(1, 0.5)[0], actor_after_an_update(1, 0)[0], atol=1e-4)


def test_loosening_lifts_only_the_actions_under_the_least_chance():
    logits = torch.tensor([[0.6, 0.4, 1e-9, 0]]).log().clamp(min=-1e9).requires_grad_()
    zero = torch.zeros(1)
    batch = Batch(observations=zero, choices=zero.long(), log_probs=zero, values=zero, advantages=zero, returns=zero)
    Objective(0.2, np.inf, 0.0, 0.0, 0.0, 2.0, 0.3)(Outputs(logits, zero), batch, Categorical())[0].backward()
    # Three actions are allowed, so the least chance is 0.1, and the looser policy is (0.6, 0.4, 0.1) / 1.1.
    assert logits.grad[0].tolist() == pytest.approx([1.2 - 1.2 / 1.1, 0.8 - 0.8 / 1.1, -0.2 / 1.1, 0], abs=1e-6)


@pytest.mark.parametrize("strength", [0, 2])
def test_loosening_brings_back_an_action_that_the_inherited_policy_never_takes(strength):
    agent, _ = started([Task(id=DOOR_KEY, kwargs={"max_steps": 5})], steps=100_000, loosening={"strength": strength})
    agent.learner.network.actor.layers[-1].bias.data[4] = -15
    for _ in range(8):
        agent.learn_rollout()
    assert (agent.learner.collect(32).actions == 4).any() == bool(strength)


def test_schedules_and_the_optimiser_start_again_with_each_stretch():
    agent, sequence = started(
        [EMPTY, DOOR_KEY], steps=4096, hyperparameters={"learning_rate": {"start": 0.004, "end": 0}}
    )
    finish(agent)
    start(agent, sequence, 1)
    agent.learner.take_logged()
    assert agent.learner.optimiser.state_dict() == {"steps": 0}
    agent.learn_rollout()
    assert agent.learner.take_logged()["train/learning_rate"] == pytest.approx(0.002)


def test_a_task_with_fewer_actions_never_gets_the_others():
    agent, _ = started([OBSTACLES, EMPTY])
    assert agent.learner.collect(8).actions.unique().tolist() == [0, 1, 2]
    views = agent.learner.envs.observations
    assert agent.policy(OBSTACLES).predict(views)[0].max() == 2
    assert agent.policy(EMPTY).predict(views)[0].max() > 2


def test_it_is_an_sb3_algorithm_with_an_sb3_policy():
    class Counter(BaseCallback):
        def _on_step(self):
            return len(self.locals["infos"]) == 64

    agent, counter = started()[0], Counter()
    before = agent.learner.weights.clone()
    agent.model.learn(4096, callback=counter)
    assert isinstance(agent.model, sb3.PPO) and isinstance(agent.model.policy, ActorCriticPolicy)
    assert (counter.n_calls, agent.model.num_timesteps) == (64, 4096)
    assert not torch.equal(agent.learner.weights, before)
    views = torch.from_numpy(agent.learner.envs.observations)
    actions, values, log_probs = agent.model.policy(views)
    torch.testing.assert_close(agent.model.policy.evaluate_actions(views, actions)[:2], (values, log_probs))


def test_steps_that_a_method_collects_come_out_of_the_budget():
    class Prober(Method):
        def start_task(self, task):
            self.learner.collect(10)

    assert quick(agent=[Prober()]).steps == 1280


def test_a_diverging_term_stops_the_run_and_is_named(tmp_path):
    class Unstable(Method):
        def loss(self, batch, outputs):
            return outputs.values.sum() * (float("nan") if batch.tasks[0] == 1 else 0)

    with pytest.raises(TrainingError, match=f"{DOOR_KEY}: loss/unstable became nan"):
        quick(agent=[Unstable()])
    assert max((tmp_path / "run/checkpoints").iterdir()).name == "stretch-0001.safetensors"


@pytest.mark.parametrize("plain", [False, True], ids=["kernels", "plain torch"])
def test_it_learns(plain, plain_torch):
    if plain:
        plain_torch()
    overrides = {"n_envs": 64, "batch_size": 256, "learning_rate": 3e-3, "evaluation.episodes": 50}
    result = quick([EMPTY], steps=30_000, overrides=overrides)
    assert result.scores[0, 0] < 0.6 and result.scores[1, 0] > 0.9
