"""Runs that earlier releases wrote. An archive is never changed: a new format adds one."""

import json
import tarfile
from pathlib import Path

import pytest

import clrl
from clrl.experiment.folder import RunFolder

ARCHIVES = sorted((Path(__file__).parent / "released").glob("format-*.tar.xz"))


def runs_in(archive):
    with tarfile.open(archive) as files:
        return [name for name in files.getnames() if "/" not in name]


@pytest.mark.parametrize(("archive", "run"), [(archive, run) for archive in ARCHIVES for run in runs_in(archive)])
def test_a_released_run_scores_as_it_did_and_goes_on(archive, run):
    with tarfile.open(archive) as files:
        files.extractall(filter="data")
    config, results = RunFolder(run).read_config(), Path(run, "results.json")
    if results.exists():
        stored = json.loads(results.read_text())
        for row, returns in enumerate(stored["returns"]):
            assert clrl.evaluate(run, stretch=row).returns.tolist() == pytest.approx(returns)
        assert clrl.train(config.sequence, config.agent, out=run, progress=False).metrics == stored["metrics"]
    longer = clrl.train(config.sequence, config.agent, out=run, overrides={"cycles": 2}, progress=False)
    # Where no boundary is told, a stretch is whole rollouts and may end in a look at the task.
    excess = longer.steps - 4 * config.sequence.steps
    assert len(longer.trained) == 4 and (excess == 0 or (config.sequence.told == "nothing" and excess > 0))


def test_the_command_that_started_a_released_minigrid_run_resumes_it():
    with tarfile.open(ARCHIVES[0]) as files:
        files.extractall(filter="data")
    overrides = {"n_envs": 4, "n_steps": 8, "batch_size": 16, "n_epochs": 1, "policy_kwargs.net_arch": [2]}
    sequence = RunFolder("unfinished").read_config().sequence
    result = clrl.train(sequence, ["clone", "novelty"], out="unfinished", overrides=overrides, progress=False)
    assert result.returns.tolist() == json.loads(Path("default/results.json").read_text())["returns"]
