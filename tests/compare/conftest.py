import os
import secrets

import pytest

from clrl.compare import scheduling
from tests.compare.support import InlineWorkers, skip_figures

# Ray reads these when it is imported. They keep it on loopback, and give the tests' cluster a token of its own.
os.environ |= {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray would tell its makers that the statistics are off.
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    skip_figures(monkeypatch)


@pytest.fixture
def jobs(monkeypatch):
    """Trains in the test's own process, and lists each job as its run and whether it had references."""
    workers = InlineWorkers()
    monkeypatch.setattr(scheduling, "LocalWorkers", lambda *options: workers)
    return workers.jobs
