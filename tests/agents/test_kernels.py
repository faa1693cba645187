"""Each kernel against the torch expression that it replaces."""

import copy
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from clrl.agents.backends.objective import Objective
from clrl.agents.batch import Batch, Outputs
from clrl.agents.columns import ColumnNetwork
from clrl.agents.distributions import Categorical
from clrl.agents.inputs import dense, encode
from clrl.agents.kernels import mlp
from clrl.agents.kernels.categorical import sample
from clrl.agents.layers import Eyes, Mlp
from clrl.agents.networks import Network
from clrl.agents.optimiser import Adam
from clrl.envs.spaces import TaskSpaces
from tests.helpers import SETTINGS, started, unlike_tasks


def random_views(rng, count, side):
    views = rng.integers((11, 6, 3), size=(count, side, side, 3), dtype=np.uint8)
    views[rng.random((count, side, side)) < 0.5] = 0
    return torch.from_numpy(views[rng.integers(count, size=count)])


def test_the_dense_view_is_one_hot_by_object_colour_and_state():
    view = torch.zeros(1, 7, 7, 3, dtype=torch.uint8)
    view[0, 0, 1] = torch.tensor([4, 5, 2])
    inputs = dense(view)[0]
    assert inputs.shape == (980,) and inputs.sum() == 147
    assert inputs[:40].nonzero()[:, 0].tolist() == [0, 11, 17, 24, 36, 39]
    assert dense(view, blanks=False)[0].nonzero()[:, 0].tolist() == [24, 36, 39]


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    st.integers(1, 200),
    st.sampled_from([3, 7]),
    st.lists(st.integers(1, 70), max_size=3),
    st.booleans(),
    st.booleans(),
    st.integers(1, 7),
)
def test_sparse_and_dense_layers_agree(count, side, hidden, tanh, blanks, n_outputs):
    views, rng = random_views(np.random.default_rng(count), count, side), torch.Generator().manual_seed(0)
    network = Mlp([side * side * 20, *hidden, n_outputs], tanh, None, rng)
    upstream, found = torch.randn(count, n_outputs, generator=rng), []
    for inputs in encode(views, blanks), dense(views, blanks):
        outputs = network(inputs)
        found.append((outputs, *torch.autograd.grad(outputs, list(network.parameters()), upstream)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


@settings(derandomize=True, deadline=None, max_examples=12, database=None)
@given(st.sampled_from([(56, 56, 3), (39, 45, 1), (10, 9, 7)]), st.integers(1, 2), st.integers(0, 2), st.booleans())
def test_pictures_by_distinct_patches_and_by_torchs_convolutions_agree(shape, history, n_floats, is_drawn):
    rng, torch_rng = np.random.default_rng(0), torch.Generator().manual_seed(0)
    pictures = rng.integers(256, size=(12, history, *shape), dtype=np.uint8)
    if is_drawn:
        pictures = (rng.random(pictures.shape) < 0.005).astype(np.uint8) * 200
    floats = rng.normal(size=(12, history, n_floats)).astype(np.float32).view(np.uint8)
    frames = np.concatenate([pictures.reshape(12, history, -1), floats], 2).reshape(12, -1)[rng.integers(12, size=20)]
    frame = TaskSpaces(observation="picture", shape=shape, features=n_floats, n_actions=2)
    eyes = Eyes(frame, history, 16, False, torch_rng)
    network, found = Mlp([eyes.width, 8, 3], False, None, torch_rng, eyes), []
    upstream, plain_calls = torch.randn(20, 3, generator=torch_rng), []
    eyes.convolutions[0].register_forward_hook(lambda *_: plain_calls.append(True))
    for inputs in encode(torch.from_numpy(frames)), torch.from_numpy(frames):
        outputs = network(inputs)
        found.append((outputs, *torch.autograd.grad(outputs, list(network.parameters()), upstream)))
    torch.testing.assert_close(*found, atol=1e-6, rtol=1e-4)
    assert len(plain_calls) == (1 if is_drawn else 2)


@pytest.mark.parametrize("tanh", [True, False])
@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("are_views", [True, False])
def test_columns_and_their_laterals(are_views, depth, tanh, plain_torch):
    rng, columns = torch.Generator().manual_seed(0), []
    observations = random_views(np.random.default_rng(0), 40, 3) if are_views else torch.randn(40, 180, generator=rng)
    for width in 9, 5, 12, 7:
        towers = (Mlp([180, *range(width, width + depth), n_outputs], tanh, None, rng) for n_outputs in (3, 1))
        columns.append(ColumnNetwork(Network(*towers, blanks=True), 4, rng, list(columns)))
    upstream = torch.randn(40, 3, generator=rng), torch.randn(40, generator=rng)

    def outputs_and_gradients():
        outputs = columns[-1](Batch(observations=observations))[:2]
        return outputs, torch.autograd.grad(outputs, list(columns[-1].parameters()), upstream)

    compiled = outputs_and_gradients()
    plain_torch()
    torch.testing.assert_close(compiled, outputs_and_gradients(), atol=1e-4, rtol=1e-4)


def test_a_value_outside_the_view_is_refused():
    with pytest.raises(ValueError, match="no MiniGrid view"):
        encode(torch.full((1, 7, 7, 3), 11, dtype=torch.uint8))


@pytest.mark.parametrize(
    "objective", [Objective(0.2, np.inf, 0.01, 0.5, 1e-8, 2.0, 0.35), Objective(0.1, 0.3, 0.2, 1.0, 0.0, 0.0, 0.35)]
)
def test_the_ppo_loss(objective, plain_torch):
    torch.manual_seed(0)
    logits, values = torch.randn(200, 7, requires_grad=True), torch.randn(200, requires_grad=True)
    columns = {name: torch.randn(200) for name in ("observations", "values", "advantages", "returns")}
    batch = Batch(choices=torch.randint(3, (200,)), log_probs=-2 * torch.rand(200), **columns)

    def run():
        loss, report = objective(
            Outputs(Categorical().mask(logits, torch.tensor([3, 7]).repeat(100)), values), batch, Categorical()
        )
        return loss, report.float(), *torch.autograd.grad(3 * loss, (logits, values))

    fast = run()
    plain_torch()
    torch.testing.assert_close(fast, run())


def test_the_divergence(plain_torch):
    learner, logits, targets = started()[0].learner, torch.randn(50, 7, requires_grad=True), torch.randn(50, 7)
    policies = [torch.distributions.Categorical(logits=each) for each in (targets, logits)]
    losses = [torch.distributions.kl_divergence(*policies).mean(), learner.divergence(targets, logits)]
    plain_torch()
    losses.append(learner.divergence(targets, logits))
    expected, *found = ((loss, *torch.autograd.grad(loss, logits)) for loss in losses)
    torch.testing.assert_close(found, [expected, expected])


@pytest.mark.parametrize("plain", [False, True])
def test_adam_with_clipping_is_torchs(plain, plain_torch):
    if plain:
        plain_torch()
    torch.manual_seed(0)
    ours = torch.nn.Linear(5, 3)
    theirs = copy.deepcopy(ours)
    adam, stock = Adam(ours.parameters()), torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5)
    for scale in (1, 1e-6, 10, 1e-2) * 5:
        inputs = torch.randn(4, 5)
        stock.zero_grad()
        for layer in ours, theirs:
            (scale * layer(inputs).square().sum()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        stock.step()
        adam.step(0.01, 0.5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_sampling_follows_the_softmax_and_never_takes_a_masked_action():
    logits = np.tile(np.log(np.float32([2, 8, 50])), (1002, 1))
    actions, log_probs = sample(logits, np.full(1002, 2), np.append(np.linspace(0.0005, 0.9995, 1000), [1.0, -1.0]))
    assert np.bincount(actions).tolist() == [200, 802]
    np.testing.assert_allclose(np.exp(log_probs), np.where(actions == 0, 0.2, 0.8), rtol=1e-5)


@pytest.mark.parametrize(("algorithm", "observations", "actions"), SETTINGS)
def test_a_player_chooses_as_its_policy_does(algorithm, observations, actions):
    agent = started(unlike_tasks(observations, actions), algorithm=algorithm, n_envs=16)[0]
    with torch.no_grad():
        agent.learner.weights.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
        seen, uniforms = agent.learner.envs.observations, np.random.default_rng(0).uniform(-0.5, 1, 16)
        for policy in map(agent.policy, range(2)):
            player = policy.player()
            for rows in 16, 3:
                arguments = seen[:rows], uniforms[:rows], None
                with patch.object(policy.network, "act", wraps=policy.network.act) as through_torch:
                    played = player(*arguments)
                assert through_torch.called == (observations == "picture" or algorithm == "recurrent-ppo")
                np.testing.assert_array_equal(played.actions, policy.choose(*arguments).actions)


@pytest.mark.parametrize("on_views", [False, True])
def test_a_tower_that_fills_its_gradients_keeps_sums_hooks_masks_and_frozen_weights(on_views):
    views, found = random_views(np.random.default_rng(0), 9, 3), []
    for backward in torch.autograd.backward, mlp.backward:
        tower = Mlp([180, 8, 8, 2], True, 1.0, torch.Generator().manual_seed(0))
        masked, frozen, hooked, watched, plain, fresh = parts = list(tower.parameters())
        for part in parts:
            part.grad = None if part is fresh else torch.ones_like(part)
        frozen.requires_grad_(False)
        hooked.register_hook(lambda gradient: 3 * gradient)
        watched.register_post_accumulate_grad_hook(lambda part: setattr(part, "grad", -part.grad))
        inputs = encode(views) if on_views else dense(views)
        outputs = [mlp.mlp(inputs, True, [2 * masked, *parts[1:]]) for _ in range(2)]
        frozen.requires_grad_(True)
        backward([outputs[0].sum(), outputs[1].square().sum()])
        found.append([part.grad.clone() for part in parts])
    torch.testing.assert_close(*found)
    (slope,) = torch.autograd.grad(mlp.mlp(inputs, True, parts).sum(), plain)
    assert slope.any() and torch.equal(plain.grad, found[1][4]) and not (plain.grad == 1).all()


def test_a_hook_on_the_actor_decides_what_is_played():
    learner = started()[0].learner
    learner.network.actor.register_forward_hook(lambda module, inputs, logits: logits + 100 * (torch.arange(7) == 4))
    assert (learner.collect(3).actions == 4).all()
