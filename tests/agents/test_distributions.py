"""Gaussian, greedy and recurrent policies, and pictures: against torch's own, and kernels against plain torch."""

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence

import clrl
from clrl.agents.distributions import Gaussian, Greedy
from clrl.agents.fisher import fisher_information
from clrl.agents.inputs import Rows
from clrl.agents.layers import Mlp
from tests.helpers import Corridor, quick, started, unlike_tasks


@pytest.fixture(params=["kernels", "plain torch"])
def either(request, plain_torch):
    if request.param == "plain torch":
        plain_torch()
    torch.manual_seed(0)


def normal(logits):
    return Normal(logits[:, :2], logits[:, 2:].clamp(-20, 2).exp())


def test_the_gaussian_divergence_is_torchs(either):
    targets, logits = torch.randn(40, 4), (2 * torch.randn(40, 4)).clamp(min=-1).requires_grad_()
    found, expected = (
        Gaussian(False).divergence(targets, logits),
        kl_divergence(normal(targets), normal(logits)).sum(1).mean(),
    )
    torch.testing.assert_close(
        (found, *torch.autograd.grad(found, logits)), (expected, *torch.autograd.grad(expected, logits))
    )


def test_gaussian_draws_have_their_distribution_and_their_log_probabilities():
    logits, distribution = torch.tensor([[1.0, -2.0, -1.0, 0.5]]).repeat(20_000, 1), Gaussian(False)
    limits, uniforms = np.resize([2, 1], len(logits)), np.random.default_rng(0).random(len(logits))
    actions, log_probs = distribution.draw(logits.numpy(), limits, uniforms)
    assert actions[::2].mean(0) == pytest.approx([1, -2], abs=0.04) and not actions[1::2, 1].any()
    assert np.cov(actions[::2].T) == pytest.approx(np.diag(np.exp([-2, 1])), abs=0.02, rel=0.04)
    masked = distribution.mask(logits, torch.tensor(limits))
    judged, entropy, _ = distribution.judge(masked, torch.tensor(actions), 0.5)
    torch.testing.assert_close(judged, torch.tensor(log_probs), atol=1e-4, rtol=0)
    torch.testing.assert_close(
        (judged, entropy), (normal(masked).log_prob(torch.tensor(actions)).sum(1), normal(masked).entropy().sum(1))
    )
    assert distribution.draw(logits.numpy(), limits, -uniforms)[0][0].tolist() == [1, -2]


def test_squashed_draws_are_the_same_by_the_kernel(plain_torch):
    logits, limits = torch.randn(30, 4, generator=torch.manual_seed(0)).requires_grad_(), torch.tensor([2, 1] * 15)

    def outcome():
        torch.manual_seed(1)
        actions, log_probs = Gaussian(True).draw_squashed(logits, limits)
        return actions, log_probs, torch.autograd.grad(3 * actions.sum() + log_probs.sum(), logits)

    found = outcome()
    plain_torch()
    torch.testing.assert_close(found, outcome(), atol=0.03, rtol=1e-3)


def test_a_greedy_policy_strays_with_the_chance_epsilon():
    values, uniforms = np.tile(np.float32([0, 1, 0, 9]), (3000, 1)), (np.arange(3000) + 0.5) / 3000
    counts = [
        np.bincount(Greedy().draw(values, np.full(3000, 3), each)[0]).tolist()
        for each in (uniforms, -uniforms, 1 + uniforms)
    ]
    assert counts == [[20, 2960, 20], [0, 3000], [1000, 1000, 1000]]


@pytest.mark.parametrize("tanh", [True, False])
@pytest.mark.parametrize("trained", [True, False])
def test_a_tower_on_dense_rows_is_the_same_by_the_kernel(tanh, trained):
    tower = Mlp([5, 8, 8, 2], tanh, None, torch.manual_seed(0)).requires_grad_(trained)
    rows, beside = torch.randn(9, 3), torch.randn(9, 2, requires_grad=True)
    wanted = [beside, *(part for part in tower.parameters() if trained)]
    found, expected = (tower(inputs, beside) for inputs in (Rows(rows), rows))
    torch.testing.assert_close(
        *((each, torch.autograd.grad(each.square().sum(), wanted)) for each in (found, expected))
    )


def test_the_lstm_is_torchs_and_forgets_at_an_episodes_start(either):
    agent, _ = started(
        [Corridor],
        algorithm="recurrent-ppo",
        n_envs=3,
        hyperparameters={"policy_kwargs": {"lstm_hidden_size": 4, "ortho_init": False}},
    )
    agent.learner.collect(3)
    network, rollout = agent.learner.network, agent.model._prepare(agent.model._gather(16))
    actor, memory, expected = network.actor, rollout.memories[:3], []
    # torch lists the gates as input, forget, cell and output.
    order = torch.arange(16).view(4, 4)[[0, 1, 3, 2]].flatten()
    for step in (rollout[first : first + 3] for first in range(0, 48, 3)):
        state = (memory * ~step.starts[:, None]).chunk(2, 1)
        weights = torch.eye(16)[order], actor.feedback.weight.T[order], torch.zeros(16), actor.feedback.bias[order]
        expected.append(memory := torch.cat(torch.lstm_cell(actor.reader(step.observations), state, *weights), 1))
    found, expected = network.unroll(rollout, 3).logits[:, -8:], torch.cat(expected)
    assert rollout.starts.any() and rollout.memories[:3].any()
    parts, scales = [*actor.reader.parameters(), *actor.feedback.parameters()], torch.randn(48, 8)
    torch.testing.assert_close(
        *((each, torch.autograd.grad((each * scales).sum(), parts)) for each in (found, expected))
    )
    # One step from each stored memory is the same as the whole sequence.
    torch.testing.assert_close(network(rollout), network.unroll(rollout, 3))


class Recall(Corridor):
    """The first observation says which action the third step pays for."""

    def observe(self):
        return np.array([0 if self.steps else 2 * self.place - 1, self.steps], np.float32)

    def step(self, action):
        self.steps += 1
        return self.observe(), float(self.steps == 3 and action == self.place), self.steps == 3, False, {}


@pytest.mark.parametrize(
    ("overrides", "remembers"), [({}, False), ({"algorithm": "recurrent-ppo"}, True), ({"history": 3}, True)]
)
def test_a_cue_is_remembered_with_an_lstm_or_a_history(overrides, remembers):
    result = quick([Recall], steps=6000, overrides=overrides | {"learning_rate": 5e-3, "evaluation.episodes": 100})
    assert (result.returns[-1, 0] > 0.9) if remembers else (result.returns[-1, 0] < 0.65)
    policy, env, state, total = clrl.load("run", trust=True).policy(), Recall(), None, 0
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        for step in range(3):
            action, state = policy.predict(observation, state, np.array([step == 0]), deterministic=True)
            observation, reward, *_ = env.step(action)
            total += reward
    assert (total == 20) == remembers


@pytest.mark.parametrize(("observations", "actions"), [("picture", "discrete"), ("vector", "continuous")])
def test_fisher_is_the_curvature_of_the_divergence(observations, actions, plain_torch):
    plain_torch()
    shape = {"net_arch": [3], "ortho_init": False, "features_extractor_kwargs": {"features_dim": 4}}
    agent, _ = started(unlike_tasks(observations, actions), n_envs=3, hyperparameters={"policy_kwargs": shape})
    learner, states = agent.learner, agent.learner.collect(2)
    logits, parts = learner.logits(states), list(learner.network.actor.parameters())
    slopes = torch.autograd.grad(learner.divergence(logits, logits), parts, create_graph=True)
    fishers = fisher_information(learner.network, states).split([part.numel() for part in learner.network.parameters()])
    for part, slope, fisher in zip(parts, slopes, fishers, strict=False):
        place = fisher.argmax()
        curvature = torch.autograd.grad(slope.flatten()[place], part, retain_graph=True)[0].flatten()[place]
        assert curvature > 0 and float(fisher[place]) == pytest.approx(float(curvature), rel=1e-3)


def test_repeated_pictures_are_looked_at_once_to_the_same_effect(plain_torch):
    agent, _ = started(pixels=True, n_envs=8, reset_values=False)
    network, states = agent.learner.network, agent.learner.collect(4)

    def outcome():
        logits, values = network(states)
        return logits, values, torch.autograd.grad(logits.square().sum() + values.sum(), list(network.parameters()))

    found = outcome()
    plain_torch()
    assert len(states.observations.unique(dim=0)) < len(states)
    torch.testing.assert_close(found, outcome(), atol=1e-4, rtol=1e-3)
