from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from clrl import Task
from clrl.agents import Agent
from tests.experiment.test_runs import train_with_kills
from tests.helpers import DOOR_KEY, EMPTY, LAVA, quick


def events(folder):
    return EventAccumulator(str(folder), {"scalars": 0}, purge_orphaned_data=False).Reload()


def curve(folder, tag):
    return [(event.step, event.value) for event in events(folder).Scalars(tag)]


def test_it_shows_the_scores_metrics_losses_pictures_and_settings(pictures):
    result = quick([EMPTY, DOOR_KEY, LAVA], ["ewc", "clone"])
    root = Path("run/tensorboard")
    main = events(root)
    assert {"loss/ewc", "loss/clone", "loss/policy", "speed/steps_per_second"} <= set(main.Tags()["scalars"])
    assert set(main.Tags()["images"]) == {"pictures/life", "pictures/score_matrix", "pictures/effects"}
    assert "_hparams_/session_start_info" in main.PluginTagToContent("hparams")
    scores = dict(curve(root / f"02-{DOOR_KEY}", "all_tasks/score"))
    assert [scores[step] for step in result.boundaries] == pytest.approx(result.scores[:, 1])
    spikes = [step for step, height in curve(root / "boundaries", "all_tasks/score") if height]
    assert spikes == [boundary - before for boundary in (640, 1280, 1920) for before in range(18, 11, -1)]
    steps, values = zip(*curve(root, "metrics/forgetting"), strict=True)
    assert steps == (1280, 1920) and values[-1] == pytest.approx(result.metrics["forgetting"])


@pytest.mark.parametrize(
    ("agent", "tag"),
    [
        ("chain", "chain/divergence_from_prior"),
        ("progressive", f"laterals/{EMPTY}"),
        ("skills", f"skills/{EMPTY}"),
        ("generative-replay", "generative-replay/real above, generated below"),
        ("sler", "sler/real above, regenerated below"),
        ("novelty", "novelty/bonus"),
    ],
)
def test_a_method_shows_its_inside(agent, tag):
    quick(agent=agent)
    tags = events("run/tensorboard").Tags()
    assert tag in tags["scalars"] + tags["images"]


def test_curves_do_not_double_back_after_a_resume(monkeypatch):
    quick(out="whole")
    train_with_kills(monkeypatch, Agent, "end", 2)
    for tag in f"score/{EMPTY}", "loss/policy":
        assert curve("killed/tensorboard", tag) == curve("whole/tensorboard", tag)


def test_a_tasks_name_stays_text(pictures, tmp_path):
    name = r"../../$\oops{$ [/bold] é"
    assert quick([Task(id=EMPTY, name=name)]).tasks == [name]
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert curve("run/tensorboard/01-oops-bold-é", "all_tasks/score")
