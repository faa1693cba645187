from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence
from typer.testing import CliRunner

import clrl
from clrl.cli.main import app
from tests.compare.support import train
from tests.helpers import DOOR_KEY, EMPTY, LAVA, Corridor


def pixels(path):
    with Image.open(path) as gif:
        return np.array([np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)])


def test_every_task_and_two_checkpoints_side_by_side():
    train("ewc", "run")
    result = CliRunner().invoke(app, ["watch", "run@0", "run", "--frames", "12", "--size", "100"])
    assert (result.exit_code, result.stdout.strip()) == (0, str(Path("run/watch.gif")))
    both = pixels("run/watch.gif")
    assert both.shape[1:] == (2 * 156 + 6, 2 * 106 + 6, 3) and len(both) > 6
    untrained, trained = both[:, 38:138], both[:, 194:294]
    assert (untrained[0] == trained[0]).all() and (untrained != trained).any()
    assert (pixels(clrl.watch("run@0", "run", frames=12, size=100)) == both).all()
    one_task = pixels(clrl.watch("run@0", "run@1", "run", tasks=DOOR_KEY, frames=2, size=100, out="new/one.gif"))
    assert one_task.shape[1:] == (156 + 6, 3 * 106 + 6, 3)


def test_tasks_that_do_not_fit_a_row_follow():
    tasks = [{"id": EMPTY, "name": f"task {k}"} for k in range(4)] + [LAVA]
    train("finetune", "run", tasks, steps=128)
    first, second = pixels(clrl.watch("run", frames=1, size=100))
    assert (first[:, 112:] < 250).any() and (second[:, 112:] > 250).all()


def test_an_environment_that_draws_with_pygame():
    train("finetune", "run", "CartPole-v1", steps=128)
    assert len(pixels(clrl.watch("run", frames=10, size=300))) > 1


def test_mistakes_write_nothing():
    train("finetune", "run", [Corridor], steps=128)
    Image.new("RGB", (1, 1)).save("mine.gif")
    for run, options, cause in [
        ("run", {"out": "mine.gif"}, "clrl did not make it"),
        ("run", {"out": "film.mp4"}, r"must end in \.gif"),
        ("run", {"tasks": "Coridor"}, "Did you mean 'Corridor'"),
        ("run@5", {}, "unknown stretch"),
        ("run", {}, "no render mode rgb_array"),
    ]:
        with pytest.raises(clrl.InputError, match=cause):
            clrl.watch(run, trust=True, **options)
    assert list(Path().rglob("*.gif")) == [Path("mine.gif")] and pixels("mine.gif").size == 3
