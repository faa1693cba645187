"""Models of a task's states, of a size that does not depend on the number of tasks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from clrl.agents.kernels.views import CELL_INPUTS, OBJECTS
from clrl.agents.learner import Learner
from clrl.agents.networks import Affine, dense, encode, n_inputs
from clrl.envs.spaces import VIEW_CHANNELS

_CODE = 32
# On weights that must grow large within a short fit.
_GAIN = 4.0


class StateModel(nn.Module):
    """Reads states, and predicts them: categorically for each channel of a view's cells, else as Gaussians."""

    def __init__(self, learner: Learner, width: int, rng: torch.Generator) -> None:
        super().__init__()
        self._spaces, self._torch_generator = learner.spaces, learner.torch_generator
        self._is_view = learner.spaces.observation == "view"
        self.reader = Affine(n_inputs(learner.spaces), width, math.sqrt(2), rng)
        self.writer = Affine(width, n_inputs(learner.spaces), 0.1, rng)
        self.log_spread = nn.Parameter(torch.zeros(0 if self._is_view else learner.spaces.shape))
        # What a cell's object says of its colour and state, so that no wall comes out red.
        self.traits = nn.Parameter(torch.zeros(CELL_INPUTS - OBJECTS, OBJECTS))
        self._codes: list[Tensor] = []

    def code(self, tasks: Tensor) -> Tensor:
        """A fixed random vector for each task, so that no weight belongs to one."""
        for task in range(len(self._codes), int(tasks.max()) + 1):
            self._codes.append(torch.randn(_CODE, generator=self._torch_generator(task, 4)).to(tasks.device))
        return torch.stack(self._codes)[tasks]

    def read(self, observations: Tensor) -> Tensor:
        # Without normalising, the inputs that all of a task's views share swing every unit together until it dies.
        features = self.reader(encode(observations, blanks=False))
        return functional.layer_norm(features, features.shape[1:])

    def surprise(self, predictions: Tensor, observations: Tensor) -> Tensor:
        """The mean negative log-likelihood of the observations."""
        if not self._is_view:
            return (((predictions - observations) / self.log_spread.exp()).square() / 2 + self.log_spread).sum(1).mean()
        values = observations.flatten(1, 2).long().unbind(2)
        objects, others = _channels(predictions)
        pairs = zip([objects, *self._given(values[0], others)], values, strict=True)
        return torch.stack([functional.cross_entropy(*pair, reduction="sum") for pair in pairs]).sum() / len(
            observations
        )

    def likeliest(self, predictions: Tensor) -> Tensor:
        if not self._is_view:
            return predictions
        logits, others = _channels(predictions)
        objects = logits.max(1).indices
        values = [objects, *(channel.max(1).indices for channel in self._given(objects, others))]
        return torch.stack(values, 2).to(torch.uint8).view(-1, *self._spaces.shape)

    def _given(self, objects: Tensor, others: Tensor) -> tuple[Tensor, ...]:
        """The logits of colours and of states, once the objects are known."""
        known = others.new_zeros(len(objects), OBJECTS, objects.shape[1]).scatter_(1, objects[:, None], _GAIN)
        return (others + self.traits.expand(len(known), -1, -1).bmm(known)).split(list(VIEW_CHANNELS[1:]), 1)


def _channels(predictions: Tensor) -> tuple[Tensor, ...]:
    """The objects' logits and the rest, as (rows, values, cells): with cells last, a softmax runs along vectors."""
    return predictions.view(len(predictions), CELL_INPUTS, -1).split([OBJECTS, CELL_INPUTS - OBJECTS], 1)


class Autoencoder(StateModel):
    """A variational autoencoder, conditional on the task."""

    def __init__(self, learner: Learner, width: int, latent: int) -> None:
        rng = learner.torch_generator(0, 5)
        super().__init__(learner, width, rng)
        self._latent = latent
        self.inference = Affine(width + _CODE, 2 * latent, 0.1, rng)
        self.first, self.second = Affine(latent + _CODE, width, 1.0, rng), Affine(width, width, math.sqrt(2), rng)

    def _decode(self, latents: Tensor, codes: Tensor) -> Tensor:
        return self.writer(self.second(self.first(torch.cat([latents, codes], 1)).relu()).relu())

    def loss(self, observations: Tensor, tasks: Tensor) -> Tensor:
        """The negative evidence lower bound."""
        codes = self.code(tasks)
        mean, log_variance = self.inference(torch.cat([self.read(observations).relu(), codes], 1)).chunk(2, 1)
        latents = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2
        return self.surprise(self._decode(latents, codes), observations) + divergence

    @torch.no_grad()
    def generate(self, tasks: Tensor) -> Tensor:
        def some(part: Tensor) -> Tensor:
            return self.likeliest(
                self._decode(torch.randn(len(part), self._latent, device=part.device), self.code(part))
            )

        return torch.cat([some(part) for part in tasks.split(1024)])


class Dynamics(StateModel):
    """The next state, from the task, the present state, and what the episode did and was paid from there."""

    def __init__(self, learner: Learner, width: int, lookahead: int) -> None:
        rng = learner.torch_generator(0, 6)
        super().__init__(learner, width, rng)
        self._n_actions = learner.spaces.n_actions
        self.context = Affine(_CODE + lookahead * (self._n_actions + 1) + 1, width, 1.0, rng)
        self.second = Affine(width, width, math.sqrt(2), rng)
        cells = n_inputs(learner.spaces) // CELL_INPUTS if self._is_view else 0
        # Most of a view moves as a whole, so each action also has a linear map from cells to cells.
        self.moves = nn.Parameter(torch.zeros(self._n_actions, cells, cells))

    def forward(self, observations: Tensor, tasks: Tensor, actions: Tensor, rewards: Tensor) -> Tensor:
        """`actions` has this step's and the next few, with -1 past the episode's end."""
        planned = functional.one_hot(actions + 1, self._n_actions + 1).flatten(1)
        context = self.context(torch.cat([self.code(tasks), planned, rewards[:, None]], 1))
        change = self.writer(self.second((self.read(observations) + context).relu()).relu())
        if not self._is_view:
            return observations + change
        cells = dense(observations).view(len(observations), -1, CELL_INPUTS).transpose(1, 2)
        return change + _GAIN * torch.bmm(cells, self.moves.index_select(0, actions[:, 0])).flatten(1)
