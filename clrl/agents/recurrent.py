"""A network with an LSTM, which its actor and its critic share."""

import numpy as np
import torch
from torch import Tensor, nn

from clrl.agents import kernels
from clrl.agents.batch import Batch, Outputs
from clrl.agents.distributions import Remembering
from clrl.agents.inputs import Inputs, Rows, dense, encode, on_device
from clrl.agents.kernels.lstm import Unrolled
from clrl.agents.layers import Affine, Mlp
from clrl.agents.networks import Choice, Network


class RecurrentActor(nn.Module):
    """`reader` takes observations to the four gates. A memory is the LSTM's output, then its cell."""

    def __init__(self, reader: Mlp, size: int, head: Mlp, rng: torch.Generator) -> None:
        super().__init__()
        self.reader, self.size, self.head = reader, size, head
        self.feedback = Affine(size, 4 * size, 1.0, rng)
        # The forget gate starts open, so that a cue lasts long enough to be learned from.
        nn.init.constant_(self.feedback.bias[size : 2 * size], 2)

    def forward(self, inputs: Inputs, memories: Tensor, starts: Tensor | None = None) -> Tensor:
        """The logits, which end with the memory after each row.

        With `starts`, rows run by step and then by environment, from one row of `memories` for each environment.
        """
        gates, is_encoded = self.reader(inputs), not isinstance(inputs, Tensor)
        if is_encoded and kernels.apply_to(gates):
            going = np.ones(len(gates), bool) if starts is None else ~starts.numpy()
            after = Unrolled.apply(gates, self.feedback.weight, self.feedback.bias, memories.numpy(), going)
        elif starts is None:
            after = self._step(gates, memories)
        else:
            steps = []
            for gates_now, starting in zip(gates.split(len(memories)), starts.split(len(memories)), strict=True):
                steps.append(memories := self._step(gates_now, memories * ~starting[:, None]))
            after = torch.cat(steps)
        output = after[:, : self.size]
        return torch.cat([self.head(Rows(output) if is_encoded else output), after], 1)

    def _step(self, gates: Tensor, memories: Tensor) -> Tensor:
        output, cell = memories.chunk(2, 1)
        admit, keep, show, news = (gates + self.feedback(output)).chunk(4, 1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * news.tanh()
        return torch.cat([show.sigmoid() * cell.tanh(), cell], 1)


class RecurrentNetwork(Network):
    """Its states have a column of `memories`: what it remembered when it met them."""

    actor: RecurrentActor
    distribution: Remembering

    def forward(self, states: Batch) -> Outputs:
        return self._with_values(self.logits_of(states))

    def unroll(self, sequences: Batch, width: int) -> Outputs:
        """`width` environments' consecutive steps, with gradients through time."""
        inputs = encode(sequences.observations, self.blanks)
        return self._with_values(self.actor(inputs, sequences.memories[:width], sequences.starts))

    def _with_values(self, logits: Tensor) -> Outputs:
        return Outputs(logits, self.critic(Rows(logits[:, -2 * self.actor.size : -self.actor.size])).view(-1))

    def logits(self, observations: Tensor) -> Tensor:
        raise ValueError("a recurrent policy's outputs depend on its memory. Use `predict`, and pass its state back")

    def logits_of(self, states: Batch) -> Tensor:
        return self.actor(encode(states.observations, self.blanks), states.memories)

    def plain_logits(self, states: Batch) -> Tensor:
        return self.actor(dense(states.observations, self.blanks), states.memories)

    def rollout_values(self, transitions: Batch, stops: Tensor) -> Tensor:
        logits, values = self(transitions)
        after = self.distribution.split(logits)[1]
        onward = self(Batch(observations=transitions.next_observations[stops], memories=after[stops]))
        return torch.cat([values, onward.values])

    def blank_memory(self, count: int) -> np.ndarray:
        return np.zeros((count, 2 * self.actor.size), np.float32)

    def act(
        self, observations: Tensor, n_actions: np.ndarray, uniforms: np.ndarray, state: np.ndarray | None
    ) -> Choice:
        state = self.blank_memory(len(uniforms)) if state is None else state
        states = Batch(observations=observations, memories=on_device(state, observations.device))
        logits = self.logits_of(states).cpu().numpy()
        actions, log_probs = self.distribution.draw(logits, n_actions, uniforms)
        return Choice(actions, actions, log_probs, logits[:, -state.shape[1] :].copy())
