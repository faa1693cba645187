"""What holds for any file, any scores and any play. The examples are the same in every run."""

import json
import math
from contextlib import suppress
from copy import deepcopy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from clrl import InputError, Sequence, Task, metrics
from clrl.agents import AgentConfig
from clrl.agents.hyperparameters import BY_ALGORITHM
from clrl.config.files import dump_yaml, parse_yaml
from clrl.config.resolve import resolve_agent, resolve_sequence
from clrl.envs import make_vec
from clrl.settings import parse_count
from tests.envs.test_minigrid import IDS, both, step_both
from tests.test_metrics import life


def examples(count):
    return settings(max_examples=count, derandomize=True, database=None, deadline=None)


COUNTS = st.integers(1, 10**12)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
# Text that YAML would take for something else is the kind most likely to be lost.
TEXT = st.text(max_size=8) | st.sampled_from(["no", "None", "null", "1e3", "1.000", "007", "a: b", "[", "#", "<<"])
PLAIN = st.none() | st.booleans() | st.integers() | NUMBERS | TEXT
KEYS = st.sampled_from(
    [key for kind in (Sequence, Task, AgentConfig, *BY_ALGORITHM.values()) for key in kind.model_fields]
)
ANYTHING = st.recursive(PLAIN, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3))
TASKS = st.fixed_dictionaries(
    {"id": st.just("CartPole-v1"), "name": TEXT.filter(str.strip)},
    optional={
        "steps": COUNTS,
        "levels": st.lists(COUNTS, min_size=1, max_size=3),
        "kwargs": st.dictionaries(TEXT, PLAIN | st.lists(PLAIN, max_size=2), max_size=3),
    },
)
SEQUENCES = st.fixed_dictionaries(
    {"tasks": st.lists(TASKS, min_size=1, max_size=3, unique_by=lambda task: task["name"].strip())},
    optional={"steps": COUNTS, "cycles": st.integers(1, 9), "description": TEXT},
)


@examples(60)
@given(COUNTS)
def test_a_count_is_the_same_however_it_is_typed(count):
    typed = [f"{count:_}", f"{count:,}", f"{count:,}".replace(",", " "), f"{count:.12e}", f"{count / 1000:.3f}k"]
    assert {parse_count(parse_yaml(each)) for each in typed} == {count}


@examples(60)
@given(SEQUENCES)
def test_a_stored_sequence_reads_back_the_same(data):
    sequence = Sequence.model_validate(data)
    stored = dump_yaml(sequence.model_dump(mode="json"))
    assert Sequence.model_validate(parse_yaml(stored, is_stored=True)) == sequence


@examples(60)
@given(SEQUENCES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sampled_from(["\n", "\r\n"]))
def test_a_file_reads_the_same_however_it_is_saved(data, encoding, line_end):
    # JSON is YAML too, but for the pairs of escapes that it writes for rare letters.
    text = json.dumps(data, indent=2).replace(r"\ud", r"\u0").replace("\n", line_end)
    assert parse_yaml(text.encode(encoding)) == json.loads(text)


@examples(150)
@given(st.lists(st.sampled_from([*"[]{}:,-?&*!|>'\"#% \n\t1a", "<<", "!!int", "!!set", ".000", "\ufeff"]), max_size=12))
def test_any_text_is_read_or_refused_with_a_cause(pieces):
    try:
        parse_yaml("".join(pieces).encode())
    except InputError as error:
        assert str(error).startswith(("line ", "is "))


@examples(150)
@given(st.dictionaries(KEYS, ANYTHING, max_size=3))
def test_any_data_is_refused_or_gives_settings_that_a_run_can_store(data):
    shapes = (
        {"tasks": ["CartPole-v1"]} | data,
        {"tasks": [{"id": "CartPole-v1"} | data]},
        data,
        {"hyperparameters": data},
    )
    for resolve, shape in zip([resolve_sequence] * 2 + [resolve_agent] * 2, shapes, strict=True):
        with suppress(InputError):
            stored = resolve(shape).model_dump(mode="json")
            assert parse_yaml(dump_yaml(stored), is_stored=True) == stored


@st.composite
def lives(draw, cycles=True):
    """Scores, and each stretch's task. Tasks are numbered as they first appear."""
    n_tasks = draw(st.integers(2, 4))
    trained = [*range(n_tasks), *draw(st.lists(st.integers(0, n_tasks - 1), max_size=3 * cycles))]
    return draw(arrays(float, (len(trained) + 1, n_tasks), elements=st.floats(-1, 2), fill=st.nothing())), trained


@examples(50)
@given(lives(cycles=False))
def test_metrics_are_the_papers_sums(drawn):
    scores, trained = drawn
    found, table, n = metrics.compute(life(*drawn)), scores[1:], len(trained)
    pairs = [(i, j) for i in range(n) for j in range(i)]
    expected = {
        "forgetting": sum(table[j, j] - table[-1, j] for j in range(n - 1)) / (n - 1),
        "average_performance": np.tril(table).sum() / (n * (n + 1) / 2),
        "forward_transfer": sum(table[j, i] for i, j in pairs) / len(pairs),
        "backward_transfer": sum(table[i, j] - table[j, j] for i, j in pairs) / len(pairs),
        "zero_shot_transfer": sum(table[j - 1, j] - scores[0, j] for j in range(1, n)) / (n - 1),
        "minimum_performance": sum(table[j + 1 :, j].min() for j in range(n - 1)) / (n - 1),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@examples(50)
@given(lives(), st.floats(-1, 1))
def test_a_shift_of_all_scores_moves_the_levels_and_not_the_differences(drawn, shift):
    scores, trained = drawn
    before, after = (metrics.compute(life(each, trained)) for each in (scores, scores + shift))
    for name in "final_performance", "average_performance", "forward_transfer", "worst_case_performance":
        assert after[name] == pytest.approx(before[name] + shift, abs=1e-9)
    for name in "forgetting", "backward_transfer", "cumulative_gain", "zero_shot_transfer", "stability_gap":
        assert after[name] == pytest.approx(before[name], abs=1e-9)


@examples(50)
@given(lives())
def test_the_worst_case_is_no_better_than_the_end(drawn):
    found = metrics.compute(life(*drawn))
    assert found["worst_case_performance"] <= found["final_performance"] + 1e-9
    assert found["stability_gap"] >= found["forgetting"] - 1e-9
    assert all(value is None or math.isfinite(value) for value in found.values())


# Forward most often, so that the agent gets somewhere.
PLAY = st.lists(st.sampled_from([2, 2, 2, *range(7)]), min_size=30, max_size=120)


@examples(40)
@given(st.sampled_from(IDS), st.integers(0, 2**32 - 2), st.integers(1, 60), PLAY)
def test_the_stepper_is_minigrid_for_any_seed_limit_and_actions(name, seed, max_steps, actions):
    ours, real = both(name, 1, seed, max_steps=max_steps)
    for action in actions:
        step_both(ours, real, np.array([action]))


@examples(25)
@given(st.sampled_from(IDS), st.integers(0, 2**32), PLAY, st.integers(0, 29))
def test_environments_restored_at_any_step_go_on_the_same(name, seed, actions, stop):
    task = Task(id=name, kwargs={"max_steps": 20})
    first, second = make_vec(task, 2, seed), make_vec(task, 2, seed + 1)
    first.reset()
    for step, pair in enumerate(zip(actions, reversed(actions), strict=True)):
        if step == stop:
            assert not second.load_state_dict(deepcopy(first.state_dict())).any()
        expected = first.advance(np.array(pair))
        if step >= stop:
            np.testing.assert_equal(second.advance(np.array(pair)), expected)
