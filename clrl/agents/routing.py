"""Which task some states are of, by how well each task's autoencoder rebuilds them (Expert Gate, Aljundi 2017)."""

import math
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from clrl.agents.batch import Batch
from clrl.agents.inputs import dense
from clrl.agents.layers import Affine
from clrl.agents.learner import Learner
from clrl.agents.networks import Choice, Network
from clrl.agents.optimiser import Adam
from clrl.agents.state_models import StateModel
from clrl.errors import InputError

_WIDTH, _CODE, _LEARNING_RATE = 64, 24, 1e-2


class Reconstructor(StateModel):
    """An autoencoder with a code narrower than its input. All of a run's start alike, so that their errors compare."""

    def __init__(self, learner: Learner) -> None:
        rng = learner.torch_generator(0, 7)
        super().__init__(learner, _WIDTH, rng)
        code = min(_CODE, math.ceil(len(self.writer.bias) / 2))
        self.narrow, self.widen = Affine(_WIDTH, code, 1.0, rng), Affine(code, _WIDTH, math.sqrt(2), rng)
        self.to(learner.device)

    def inputs(self, observations: Tensor) -> Tensor:
        return dense(observations, blanks=False) if self._is_view else self.numbers(observations)

    def _rebuilt(self, observations: Tensor) -> Tensor:
        """For a view, the logits of its one-hot inputs."""
        return self.writer(self.widen(self.narrow(self.read(observations).relu())).relu())

    def errors(self, observations: Tensor) -> Tensor:
        """The squared error of each."""
        rebuilt = self._rebuilt(observations)
        return ((rebuilt.sigmoid() if self._is_view else rebuilt) - self.inputs(observations)).square().sum(1)

    def improve(self, optimiser: Adam, observations: Tensor) -> Tensor:
        mismatch = functional.binary_cross_entropy_with_logits if self._is_view else functional.mse_loss
        loss = mismatch(self._rebuilt(observations), self.inputs(observations), reduction="sum") / len(observations)
        loss.backward()
        optimiser.step(_LEARNING_RATE)
        return loss.detach()


class Reconstructors:
    """One for each task met, by its number. Only the one in training has an optimiser."""

    def __init__(self, learner: Learner) -> None:
        self._learner, self.by_task = learner, list[Reconstructor]()
        self._training: tuple[int, Adam] | None = None

    def start(self, task: int) -> None:
        self.by_task += [Reconstructor(self._learner) for _ in range(len(self.by_task), task + 1)]
        self._training = task, Adam(self.by_task[task].parameters())

    def improve(self, observations: Tensor) -> Tensor:
        assert self._training
        return self.by_task[self._training[0]].improve(self._training[1], observations)

    @torch.no_grad()
    def errors(self, observations: Tensor) -> np.ndarray:
        """A column for each task."""
        return torch.stack([each.errors(observations) for each in self.by_task], 1).cpu().numpy()

    def modules(self) -> list[Reconstructor]:
        return self.by_task

    def state_dict(self) -> dict[str, Any]:
        training = self._training and [self._training[0], self._training[1].state_dict()]
        return {"weights": [each.state_dict() for each in self.by_task], "training": training}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["training"]:
            self.start(len(state["weights"]) - 1)
            for each, weights in zip(self.by_task, state["weights"], strict=True):
                each.load_state_dict(weights)
            self.start(state["training"][0])
            assert self._training
            self._training[1].load_state_dict(state["training"][1])


class Routed(Network):
    """Each step is the expert's whose autoencoder has the least summed error on the episode's first `looks` states.

    Its state is the states looked at, then those sums.
    """

    def __init__(self, experts: list[Network], gates: Reconstructors, looks: int) -> None:
        super().__init__(experts[0].actor, experts[0].critic, experts[0].blanks, experts[0].distribution)
        self.experts, self._gates, self._looks = experts, gates, looks

    @staticmethod
    def routes(states: np.ndarray) -> np.ndarray:
        return states[:, 1:].argmin(1)

    def act(
        self, observations: Tensor, n_actions: np.ndarray, uniforms: np.ndarray, state: np.ndarray | None
    ) -> Choice:
        def of(rows: np.ndarray) -> Tensor:
            return observations.index_select(0, torch.from_numpy(rows).to(observations.device))

        state = np.zeros((len(uniforms), 1 + len(self.experts))) if state is None else state
        if len(looking := np.flatnonzero(state[:, 0] < self._looks)):
            state[looking, 0] += 1
            state[looking, 1:] += self._gates.errors(of(looking))
        routes = self.routes(state)
        groups = {route: np.flatnonzero(routes == route) for route in np.unique(routes)}
        parts = [self.experts[k].act(of(rows), n_actions[rows], uniforms[rows], None) for k, rows in groups.items()]
        order = np.concatenate(list(groups.values())).argsort()
        actions, choices, log_probs = (np.concatenate(each)[order] for each in list(zip(*parts, strict=True))[:3])
        return Choice(actions, choices, log_probs, state)

    def logits(self, observations: Tensor) -> NoReturn:
        raise InputError("a gated policy picks its network as an episode goes, so only `predict` can run it")

    def forward(self, states: Batch) -> NoReturn:
        self.logits(states.observations)
