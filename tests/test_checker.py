import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import clrl
from clrl import Method, check_method
from clrl.agents.registry import built_in
from clrl.cli.main import app
from tests.helpers import EMPTY, LAVA, ROOT, Corridor, brief_options


@pytest.mark.parametrize(
    "sequence", [{}, {"sequence": [Corridor, lambda: Corridor(2), Corridor]}], ids=["views", "vectors"]
)
@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in built_in()), ("skills", {"storage": "distilled"}), ("progressive", {"start": "fresh"})],
)
def test_every_built_in_method_passes(name, options, sequence):
    kind = built_in()[name]
    assert check_method(kind(**brief_options(kind) | options), **sequence) is None


class Misspelt(Method):
    def end_tasks(self, task): ...


class WrongArguments(Method):
    def loss(self, batch): ...


class Unseeded(Method):
    def after_step(self):
        self.learner.weights[0] += np.random.default_rng().random()


class Nosy(Method):
    def network(self, task):
        self.learner.rng.random()


class Secretive(Method):
    def setup(self):
        type(self).counter = itertools.count()

    def after_step(self):
        self.learner.weights[0] += next(self.counter)


@pytest.mark.parametrize(
    ("kind", "complaint"),
    [
        (Misspelt, "Did you mean the hook `end_task`"),
        (WrongArguments, r"must take \(self, batch, outputs\)"),
        (Unseeded, "not deterministic"),
        (Nosy, "when it is evaluated"),
        (Secretive, "does not resume exactly"),
    ],
)
def test_it_names_what_is_wrong(kind, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_method(kind())


def test_the_tutorial_shows_the_files_that_the_tests_run():
    tutorial, script = (ROOT / "docs/writing-a-method.md").read_text(), (ROOT / "scripts/example_method.py").read_text()
    assert script[script.index("class ") : script.index("\n\nif __name__")] in tutorial
    assert (ROOT / "scripts/example_method.yaml").read_text() in tutorial


def test_a_method_in_a_users_file_works_from_an_agent_file():
    agent = str(ROOT / "scripts/example_method.yaml")
    arguments = [
        "train",
        f"{EMPTY},{LAVA}",
        "--agent",
        agent,
        "--steps",
        "500",
        "--out",
        "run",
        "--set",
        "Tether.strength=3",
    ]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert CliRunner().invoke(app, ["evaluate", "run"]).exit_code == 2
    scores = json.loads(CliRunner().invoke(app, ["evaluate", "run", "--trust", "--json"]).stdout)["scores"]
    assert scores == json.loads(Path("run/results.json").read_text())["scores"][-1]
    tether = clrl.load("run", trust=True).methods[0]
    assert (tether.name, tether.strength, tether.anchor is None) == ("tether", 3, False)


@pytest.mark.parametrize("algorithm", ["dqn", "sac", "recurrent-ppo"])
def test_the_checker_works_on_every_backend(algorithm):
    assert check_method(clrl.methods.Clone(), algorithm=algorithm) is None
    with pytest.raises(AssertionError, match="not deterministic"):
        check_method(Unseeded(), algorithm=algorithm)
