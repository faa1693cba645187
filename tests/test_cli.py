import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from clrl.cli.main import app
from clrl.config.files import presets
from tests.compare.support import TINY_OPTIONS
from tests.helpers import EMPTY, LAVA, ROOT

COMPARE, TUNE = ["compare", "starter", "--agent", "ewc"], ["tune", "starter", "--agent", "ewc", "--search"]


def clrl(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_train_then_evaluate():
    trained = clrl(
        "train", f"{EMPTY},BabyAI-GoToRedBall-v0", "--steps", "1k", "--out", "run", "--set", "evaluation.episodes=4"
    )
    results = json.loads(Path("run/results.json").read_text())
    assert trained.exit_code == 0
    assert trained.stdout.startswith("Score after each stretch")
    assert f"{results['metrics']['final_performance']:.3f}" in trained.stdout
    assert "tensorboard --logdir" in trained.stderr
    assert json.loads(clrl("evaluate", "run", "--json").stdout)["scores"] == results["scores"][-1]
    assert json.loads(clrl("evaluate", "run@1", "--json").stdout)["scores"] == results["scores"][1]
    assert "7 episodes of each task" in clrl("evaluate", "run", LAVA, "--episodes", "7").stdout


def test_branch_then_export():
    arguments = ["train", f"{EMPTY},{LAVA}", "--steps", "256", *TINY_OPTIONS]
    assert clrl(*arguments, "--agent", "ewc", "--out", "run").exit_code == 0
    assert clrl(*arguments, "--agent", "finetune", "--from", "run@1", "--out", "branch").exit_code == 0
    assert "ewc after stretch 1" in Path("branch/config.yaml").read_text()
    assert clrl("export", "branch@1", "--task", EMPTY, "--out", "policy.pt2").stdout == "policy.pt2\n"
    assert torch.export.load("policy.pt2").state_dict


def test_list_names_every_preset_and_option():
    listed = clrl("list").stdout.split()
    assert {*presets("envs"), *presets("agents")} <= set(listed)
    assert "decay: 0.9" in clrl("list", "--methods").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "startr"], "Did you mean 'starter'"),
        (["train", "MiniGrid-DorKey-5x5-v0"], "Did you mean 'MiniGrid-DoorKey-5x5-v0'"),
        (["train", "missing.yaml"], "missing.yaml: cannot be read"),
        (["train", "starter", "--agent", "ewk"], "Did you mean 'ewc'"),
        (["train", "starter", "--set", "methods=[clon]"], "Did you mean 'clone'"),
        (["train", "starter", "--agent", "ewc", "--set", "ewc.strenght=1"], "Did you mean 'strength'"),
        (["train", "starter", "--agent", "ewc", "--set", "ewc.strength=-1"], "greater than or equal to 0"),
        (["train", "starter", "--set", "learning_rat=1"], "Did you mean 'learning_rate'"),
        (["train", "starter", "--set", "learning_rate=fast"], "learning_rate: input should be a valid number"),
        (["train", "starter", "--set", "algorithm=pop"], "Did you mean 'ppo'"),
        (["train", "starter", "--set", "gamma"], "expected KEY=VALUE"),
        (["train", "starter", "--set", "tasks.0.kwargs.max_step=3"], "max_step"),
        (["train", "starter", "--steps", "many"], "expected a whole number"),
        (["train", "starter", "--device", "gpu"], "unknown device"),
        (["train", "starter", "--device", f"cuda:{torch.cuda.device_count()}"], "is not there"),
        (["train", "starter", "--agent", "multitask", "--set", "n_envs=2"], "Set n_envs to 4"),
        (["train", "Pendulum-v1", "--set", "algorithm=dqn"], "dqn"),
        (["train", "starter", "--from", "nowhere@1"], "nowhere is not a run"),
        (["evaluate", "nowhere"], "is not a run"),
        (["export", "nowhere@1", "--out", "policy.pt2"], "nowhere is not a run"),
        (["watch", "nowhere"], "is not a run"),
        (["report", "nowhere"], "is not a folder"),
        (["report", "."], "no finished run"),
        ([*COMPARE, "--agent", "ewk"], "Did you mean 'ewc'"),
        ([*COMPARE, "--agent", "ewc"], "share the folder ewc"),
        ([*COMPARE, "--set", "ewc.strength=1,-1"], "greater than or equal to 0"),
        ([*COMPARE, "--set", "clone.strength=1,2"], "unknown key 'clone'"),
        ([*COMPARE, "--set", "steps=200,000"], "a comma parts the values"),
        ([*COMPARE, "--set", "steps=1k,2k", "--steps", "3k"], "given twice"),
        ([*COMPARE, "--set", "gamma"], "expected KEY=VALUE"),
        ([*COMPARE, "--set", "name=report"], "cannot be called 'report'"),
        ([*COMPARE, "--agent", "multitask", "--set", "n_envs=2"], "Set n_envs to 4"),
        ([*COMPARE, "--device", "gpu"], "unknown device"),
        ([*TUNE, "gamma=0.9"], "expected KEY=LOW..HIGH"),
        ([*TUNE, "gamma=0.9..0.1"], "the lower first"),
        ([*TUNE, "gamma=log:0..1"], "must lie above 0"),
        ([*TUNE, "gamma=0.5..2"], "less than or equal to 1"),
        ([*TUNE, "ewc.strenght=1..9"], "Did you mean 'strength'"),
        ([*TUNE, "cycles=1..3"], "only the agent is tuned"),
        ([*TUNE, "gamma=0.5..1", "--metric", "forgeting"], "Did you mean 'forgetting'"),
        ([*TUNE, "gamma=0.5..1", "--first-seed", "0"], "apart from the reported ones"),
    ],
)
def test_a_mistake_exits_2_with_its_cause_and_writes_nothing(arguments, cause, tmp_path):
    result = clrl(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr and len(result.stderr.splitlines()) < 5
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["list"],
        ["train", "starter", "--set", "gama=1"],
        [*COMPARE, "--set", "gama=1,2"],
        [*TUNE, "gama=0..1"],
    ],
)
def test_help_lists_and_mistakes_in_settings_come_before_torch(arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "clrl", *arguments], capture_output=True, text=True
    )
    assert "clrl.cli" in process.stderr and "torch" not in process.stderr


@pytest.mark.parametrize("script", sorted((ROOT / "scripts").glob("example_*.py")), ids=lambda path: path.name)
def test_the_examples_run(script):
    process = subprocess.run([sys.executable, script, "2000"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert process.stdout.strip()
