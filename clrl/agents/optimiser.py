"""Adam with gradient clipping, over all parameters as one vector."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from clrl.agents import kernels
from clrl.agents.kernels.adam import adam_step

BETAS, EPSILON = (0.9, 0.999), 1e-5


class Adam:
    """Takes over the parameters' storage: each, and its gradient, becomes a view of one flat tensor.

    Frozen parameters are left out, so that momentum cannot move them.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], epsilon: float = EPSILON) -> None:
        self.epsilon = epsilon
        trained = [parameter for parameter in parameters if parameter.requires_grad]
        self.weights = torch.cat([parameter.detach().flatten() for parameter in trained] or [torch.zeros(0)])
        self.gradient, self._mean, self._square = (torch.zeros_like(self.weights) for _ in range(3))
        self._steps = 0
        sizes = [parameter.numel() for parameter in trained]
        pieces = zip(trained, self.weights.split(sizes), self.gradient.split(sizes), strict=True)
        self._links = [(part, weights.view_as(part), gradient.view_as(part)) for part, weights, gradient in pieces]
        self.link()

    def link(self) -> None:
        """Take the storage back from anything that replaced it, as `zero_grad` and `.data = ...` do."""
        for parameter, weights, gradient in self._links:
            if parameter.data_ptr() != weights.data_ptr():
                parameter.data = weights.copy_(parameter.detach())
            if parameter.grad is not gradient:
                parameter.grad = gradient

    def step(self, learning_rate: float, max_norm: float = math.inf) -> None:
        """Clip the gradient, step, and clear the gradient."""
        self._steps += 1
        first_correction, second_correction = (1 - beta**self._steps for beta in BETAS)
        step_size = learning_rate * math.sqrt(second_correction) / first_correction
        epsilon = self.epsilon * math.sqrt(second_correction)
        if kernels.apply_to(self.weights):
            arrays = (tensor.numpy() for tensor in (self.weights, self.gradient, self._mean, self._square))
            adam_step((float(max_norm), step_size, epsilon, *BETAS), *arrays)
        else:
            self.gradient *= (max_norm / (self.gradient.norm() + 1e-6)).clamp(max=1)
            self._mean.lerp_(self.gradient, 1 - BETAS[0])
            self._square.lerp_(self.gradient.square(), 1 - BETAS[1])
            self.weights.addcdiv_(self._mean, self._square.sqrt().add_(epsilon), value=-step_size)
        self.gradient.zero_()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps} | ({"mean": self._mean, "square": self._square} if self._steps else {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps = state["steps"]
        if self._steps:
            self._mean.copy_(state["mean"])
            self._square.copy_(state["square"])
