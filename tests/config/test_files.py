from pathlib import Path

import pytest

from clrl import InputError, Sequence, Task
from clrl.agents.defaults import suited
from clrl.agents.registry import build_methods
from clrl.config import limits
from clrl.config.files import dump_yaml, parse_yaml, presets
from clrl.config.resolve import parse_overrides, resolve_agent, resolve_sequence, with_overrides, with_steps
from clrl.envs.inspection import inspect_task
from clrl.evaluation import find_facts
from tests.helpers import EMPTY, LAVA, Corridor

CLEAN = f"steps: 200000\ntasks:\n  - {EMPTY}\n  - id: {LAVA}\n    name: café\n    levels: [860]\n"


def read(content, resolve=resolve_sequence):
    Path("my file.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve("my file.yaml")


@pytest.mark.parametrize("name", presets("envs"))
def test_every_preset_sequence_can_be_made(name):
    sequence = resolve_sequence(name)
    # The presets of extras have a test of their own.
    tasks = [] if "extra" in sequence.description else sequence.distinct
    assert sequence.description and len({inspect_task(task).continuous for task in tasks}) == bool(tasks)


@pytest.mark.parametrize(
    "steps", ["200_000", "2e5", "2E+5", "200k", "200 K", "0.2M", "200,000", '"200000"', "200000.0", "200'000"]
)
def test_steps_as_people_type_them(steps):
    assert read(CLEAN.replace("200000", steps)).steps == 200_000


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "---\n" + CLEAN + "cycles:\n",
        CLEAN + "    kwargs:\n",
        CLEAN.replace("steps", "Steps").replace("id:", "ID:"),
        CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    ],
    ids=[
        "byte-order mark",
        "UTF-16",
        "Windows line ends",
        "an empty key",
        "an empty inner key",
        "letter case",
        "a Mac's accents",
    ],
)
def test_files_as_people_save_them(content):
    assert read(content) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("steps", "stpes"), "unknown key 'stpes'. Did you mean 'steps'"),
        (CLEAN.replace("levels", "level"), "tasks.1: unknown key 'level'. Did you mean 'levels'"),
        (CLEAN + "steps: 5\n", 'line 7: found duplicate key "steps"'),
        (CLEAN.replace("200000", "true"), "steps cannot be true"),
        (CLEAN.replace("200000", "1.5"), "steps: input should be a valid integer"),
        (CLEAN.replace("200000", "1,5k"), "steps: expected a whole number"),
        (CLEAN.replace("200000", "0"), "steps: input should be greater than or equal to 1"),
        (CLEAN.replace("  - ", "\t- "), "spaces, not tabs"),
        (CLEAN.replace("café", EMPTY), "two different tasks"),
        (CLEAN.replace("steps: ", "steps:\N{NO-BREAK SPACE}"), "no-break spaces"),
        (CLEAN.encode("cp1252"), "Save it as UTF-8"),
        (CLEAN + "cycles: 1e9\n", "over the limit"),
        ("", "is empty"),
        ("steps: 1", "tasks: this key is required"),
        ("tasks: !!python/object/apply:print [1]", "could not determine a constructor"),
        ("tasks: " + "[" * 5000, "nested deeper"),
        ("tasks: &a [*a]", "nested deeper"),
        ("a0: &a0 [1]\n" + "".join(f"a{k + 1}: &a{k + 1} [{f'*a{k},' * 9}]\n" for k in range(20)), "aliases expand"),
        ("a0: &a0 {x: 1}\n" + "".join(f"a{k + 1}: &a{k + 1} {{<<: [{f'*a{k},' * 9}]}}\n" for k in range(9)), "expand"),
        (f"a: &a {'x' * 20_000}\nb: [{'*a,' * 2000}]", "aliases expand"),
        ("a0: &a0 [1]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}]\n" for k in range(40)), "nested deeper"),
        (CLEAN + "Steps: 5\n", 'duplicate key "steps"'),
        (CLEAN + "  - {<<: {id: a}, steps: 5, steps: 6}", 'line 7: found duplicate key "steps"'),
        (CLEAN + "cylces:\n", "unknown key 'cylces'"),
        (CLEAN + "episodes: 5\n", "It belongs under 'evaluation'"),
        (CLEAN.replace("200000", "200.000"), "steps: 200.000 means different numbers"),
        (CLEAN.replace("200000", "1,500k"), "steps: 1,500k means different numbers"),
        (CLEAN.replace("200000", "!!bool x"), "not valid YAML"),
        (CLEAN.replace("steps: ", "steps:"), "a space after each key's colon"),
        (CLEAN.replace("860", "860 861"), "line 6: [860 861] needs commas"),
        (CLEAN.replace("860", "1,024"), "line 6: 1,024 is two values"),
        (CLEAN + "    physics: {length: 0,5}", "line 7: 0,5 is two values"),
        (CLEAN + "    kwargs: {see_through_walls: no}", "line 7: no is text in YAML. Write false"),
        (CLEAN + "---\n" + CLEAN, "line 7: a second document"),
        (CLEAN.encode("utf-16-le"), "Save it as UTF-8"),
        ("#" * 2**21, "over the limit of 1 MiB"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_mistake_names_the_file_and_the_cause(content, cause):
    with pytest.raises(InputError, match=r"^my file\.yaml: ") as caught:
        read(content)
    assert cause in str(caught.value)


def test_a_file_of_too_many_values_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WRITTEN", 100)
    with pytest.raises(InputError, match="over the limit of 100 keys and values"):
        read(CLEAN.replace("860", "1," * 100))


@pytest.mark.parametrize("name", ["1.10", "007", "1e3", "2024-01-02", "true", "None"])
def test_a_name_stays_as_it_is_typed(name):
    assert read(CLEAN.replace("café", name)).names == [EMPTY, name]


def test_what_goes_to_an_environment_is_read_as_meant_and_stored_as_it_was_read():
    (task,) = read("tasks: [{id: a, kwargs: {a: None, b: 'None', c: 'no', d: 200.000, e: [1,100]}}]").tasks
    assert task.kwargs == {"a": None, "b": "None", "c": "no", "d": 200, "e": [1, 100]}
    assert parse_yaml(dump_yaml(task.identity), is_stored=True)["kwargs"] == task.kwargs


def test_names_of_presets_methods_and_choices_in_any_case():
    assert (resolve_sequence("Starter"), resolve_agent("Online_EWC")) == (
        resolve_sequence("starter"),
        resolve_agent("online-ewc"),
    )
    agent = read("Name: mine\nalgorithm: RecurrentPPO\nmethods: [OnlineEWC: {Strength: 2}]", resolve_agent)
    assert (agent.name, agent.algorithm, agent.methods) == ("mine", "recurrent-ppo", [{"online-ewc": {"Strength": 2}}])
    changed = with_overrides(resolve_sequence("starter"), agent, {"online-ewc.strength": 3})[1]
    assert [build_methods(each.methods)[0].strength for each in (agent, changed)] == [2, 3]


@pytest.mark.parametrize("assignment", ["gamma=", "tasks.0.kwargs.lit=off"])
def test_an_empty_or_ambiguous_override_is_refused(assignment):
    with pytest.raises(InputError, match=f"--set {assignment}: "):
        parse_overrides([assignment])


def test_an_agent_file():
    agent = read(
        "algorithm: PPO\nhyperparameters:\n  learning_rate: 3e-4\n"
        "  policy_kwargs: {net_arch: {pi: [8], vf: []}, activation_fn: nn.ReLU}\n"
        "methods:\n  - ewc: {strength: 1e3}\n  - clone:\n",
        resolve_agent,
    )
    assert (agent.hyperparameters.learning_rate, agent.hyperparameters.policy_kwargs.activation_fn) == (3e-4, "relu")
    assert [(method.name, method.strength) for method in build_methods(agent.methods)] == [("ewc", 1000), ("clone", 1)]


def test_a_task_that_comes_again_is_the_same_task():
    sequence = Sequence(tasks=[EMPTY, LAVA, {"id": EMPTY, "steps": 5}], steps=9, cycles=2)
    assert sequence.names == [EMPTY, LAVA]
    assert [stretch.steps_by_task for stretch in sequence.stretches()] == [{0: 9}, {1: 9}, {0: 5}] * 2
    assert {stretch.steps for stretch in with_steps(sequence, "1k").stretches()} == {1000}


def test_ids_and_functions_make_sequences():
    assert resolve_sequence(f"{EMPTY}, {LAVA},").names == [EMPTY, LAVA]
    assert len(resolve_sequence(",".join([EMPTY] * 100)).tasks) == 100
    first, second = (lambda: Corridor(1)), (lambda: Corridor(2))
    assert resolve_sequence([first, second, first, Corridor]).names == ["task-1", "task-2", "Corridor"]


def test_overrides_reach_the_agent_its_methods_and_the_sequence():
    given = [
        "gamma=0.9",
        "hyperparameters.policy_kwargs.net_arch=[8]",
        "methods.ewc.strength=5",
        "tasks.1.steps=2k",
        "cycles=2",
    ]
    sequence, agent = with_overrides(resolve_sequence("starter"), resolve_agent("ewc"), parse_overrides(given))
    assert (agent.hyperparameters.gamma, agent.hyperparameters.policy_kwargs.net_arch) == (0.9, [8])
    assert agent.methods == [{"ewc": {"strength": 5}}]
    assert [stretch.steps for stretch in sequence.stretches()] == [150_000, 2000, 150_000, 150_000] * 2


@pytest.mark.parametrize(("typed", "value"), [("'0.2'", 0.2), ("2e-1", 0.2), ("Auto_0.1", "auto_0.1")])
def test_sacs_temperature_as_it_is_typed(typed, value):
    agent = read(f"algorithm: sac\nhyperparameters: {{ent_coef: {typed}}}", resolve_agent)
    assert agent.hyperparameters.ent_coef == value


@pytest.mark.parametrize("typed", ["ClipAction", "[ClipAction]", "{ClipAction: }", "[{name: ClipAction}]"])
def test_one_wrapper_as_it_is_typed(typed):
    (task,) = read(f"tasks: [{{id: Pendulum-v1, wrappers: {typed}}}]").tasks
    assert [dict(wrapper) for wrapper in task.wrappers] == [{"name": "ClipAction", "kwargs": {}}]


def test_a_setting_keeps_the_defaults_of_the_others_free_to_suit_the_tasks():
    overrides = {"gamma": 0.5, "policy_kwargs.net_arch": [8], "buffer_size": 99, "algorithm": "dqn"}
    agent = with_overrides(resolve_sequence("starter"), resolve_agent("ewc"), overrides)[1]
    chosen = suited(agent, {"task": find_facts(Task(id="CartPole-v1"))})
    assert (chosen.n_envs, chosen.normalize_rewards, chosen.hyperparameters.buffer_size) == (16, True, 99)
    shape = chosen.hyperparameters.policy_kwargs
    assert (chosen.hyperparameters.gamma, shape.net_arch, shape.activation_fn) == (0.5, [8], "relu")
