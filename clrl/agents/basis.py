"""ELLA's shared basis (Ruvolo and Eaton 2013), with a diagonal curvature."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

_ROUNDS, _SWEEPS = 4, 200


class Basis:
    """`columns` minimise the sum over tasks of curvature * (solution - columns @ mix)^2.

    The curvature is diagonal, so each weight's row is a small problem of its own, and two running sums stand for
    all the tasks. The first solutions become the columns, until there are enough.
    """

    def __init__(self, like: Tensor, size: int, sparsity: float) -> None:
        self._sparsity, self._filled = sparsity, 0
        self.columns = like.new_zeros(len(like), size)
        self._gram, self._moments = like.new_zeros(len(like), size, size), like.new_zeros(len(like), size)

    def add(self, solution: Tensor, curvature: Tensor) -> Tensor:
        """Refit the basis with one more task, and return the task's sparse mix of the columns."""
        size = self.columns.shape[1]
        if is_new_column := self._filled < size:
            self.columns[:, self._filled] = solution
            mix, self._filled = torch.eye(size, device=solution.device)[self._filled], self._filled + 1
        for _ in range(1 if is_new_column else _ROUNDS):
            mix = mix if is_new_column else self._encode(solution, curvature)
            gram = self._gram + curvature[:, None, None] * mix.outer(mix)
            moments = self._moments + (curvature * solution).outer(mix)
            if not is_new_column:
                self.columns = torch.linalg.solve(gram.double(), moments.double()).float()
        self._gram, self._moments = gram, moments
        return mix

    def _encode(self, solution: Tensor, curvature: Tensor) -> Tensor:
        """The lasso, by coordinate descent. The error is relative, so that `sparsity` suits any scale."""
        weighted = self.columns.T * curvature / (curvature @ solution.square())
        gram, moments = (weighted @ self.columns).cpu().numpy().astype(float), (weighted @ solution).cpu().numpy()
        mix = np.zeros(len(moments))
        for k in np.tile(np.arange(len(mix)), _SWEEPS):
            rest = moments[k] - gram[k] @ mix + gram[k, k] * mix[k]
            mix[k] = np.sign(rest) * max(abs(rest) - self._sparsity / 2, 0) / (gram[k, k] + 1e-30)
        return torch.tensor(mix, dtype=solution.dtype, device=solution.device)

    def state_dict(self) -> dict[str, Any]:
        return {"columns": self.columns, "gram": self._gram, "moments": self._moments, "filled": self._filled}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.columns, self._gram, self._moments = state["columns"], state["gram"], state["moments"]
        self._filled = state["filled"]
