from pathlib import Path
from statistics import fmean

import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from typer.testing import CliRunner

import clrl
from clrl.cli.main import app
from clrl.compare.search import read_space
from tests.compare.support import TINY, TINY_OPTIONS, InlineWorkers
from tests.helpers import DOOR_KEY, EMPTY, outcome

SEARCH = {"ewc.strength": "log:1.0..1e3", "learning_rate": "0.02..0.2", "policy_kwargs.net_arch": [[8], [8, 8]]}


def tune(search=SEARCH, agent="ewc", **options):
    defaults = {"trials": 3, "seeds": 2, "steps": 256, "out": "out", "overrides": TINY, "progress": False}
    return clrl.tune((EMPTY, DOOR_KEY), agent, search, **defaults | options)


def test_ranges_and_choices():
    assert read_space({"a": "1..8", "b": "log:1e-4..1e-2", "c": "-1..0.5", "d": "relu,[1,2]"}) == {
        "a": IntDistribution(1, 8),
        "b": FloatDistribution(1e-4, 1e-2, log=True),
        "c": FloatDistribution(-1, 0.5),
        "d": CategoricalDistribution(['"relu"', "[1, 2]"]),
    }


@pytest.mark.parametrize(("metric", "pick"), [("final_performance", max), ("forgetting", min)])
def test_the_agent_file_is_the_best_trial_on_seeds_of_its_own(metric, pick, jobs):
    tuning = tune(metric=metric)
    means = [
        fmean(outcome(f"out/trial-{k}/seed-{seed}")[0]["metrics"][metric] for seed in (1000, 1001)) for k in range(3)
    ]
    assert tuning.trials()["value"].tolist() == means and tuning.value == pick(means) and len(set(means)) > 1
    of_sequence = {key: value for key, value in TINY.items() if key.startswith(("evaluation", "layouts"))}
    clrl.train((EMPTY, DOOR_KEY), tuning.agent_file, seed=1000, steps=256, overrides=of_sequence, out="again")
    assert outcome("again") == outcome(f"out/trial-{means.index(pick(means))}/seed-1000")


def test_a_stopped_search_resumes_and_another_is_refused(jobs, monkeypatch):
    def stop_at_the_second(workers, job, done):
        if len(jobs) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(InlineWorkers, "collect", stop_at_the_second)
        tune(seeds=1)
    tuning = tune(seeds=1)
    assert [label for label, _ in jobs] == [f"trial-{k}/seed-1000" for k in range(3)]
    assert tuning.trials()["ewc.strength"].nunique() == 3 and tuning.trials()["value"].notna().all()
    with pytest.raises(clrl.InputError, match="differs in its --search"):
        tune({"ewc.strength": "1..2"}, seeds=1)
    tuning.agent_file.write_text("methods: [ewc]  # my own now")
    with pytest.raises(clrl.InputError, match="was changed"):
        tune(seeds=1, trials=4)
    assert len(jobs) == 3


class Picky(clrl.Method):
    mood: str = "good"

    def end_task(self, task):
        assert self.mood == "good"


def test_a_failed_trial_does_not_stop_the_search(jobs):
    Path("picky.yaml").write_text(f"methods: ['{__name__}:Picky']")
    arguments = ["tune", EMPTY, "--agent", "picky.yaml", "--search", "Picky.mood=good,bad", "--trials", "5"]
    result = CliRunner().invoke(app, [*arguments, "--seeds", "1", "--steps", "128", "--out", "out", *TINY_OPTIONS])
    assert result.exit_code == 0 and "mood=bad): failed: AssertionError" in result.stderr
    assert "picky-tuned.yaml" in result.stdout and "mood: good" in Path("out/picky-tuned.yaml").read_text()
