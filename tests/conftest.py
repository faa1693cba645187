import os

import pytest

from clrl.agents import kernels
from clrl.experiment.board import Board
from clrl.experiment.machine import limited_threads


@pytest.fixture(autouse=True)
def _contained(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # No test cuts the power, so none need wait for the disk.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    if "pictures" not in request.fixturenames:
        monkeypatch.setattr(Board, "draw", lambda self: None)


@pytest.fixture(autouse=True, scope="session")
def _one_thread():
    with limited_threads(1):
        yield


@pytest.fixture
def pictures():
    """Ask for it to have a run draw its pictures, which most tests would only wait for."""


@pytest.fixture
def plain_torch(monkeypatch):
    """Call it to switch to the code that a GPU runs."""
    return lambda: monkeypatch.setattr(kernels, "apply_to", lambda tensor: False)
