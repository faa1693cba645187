"""What an agent meets, and in what order. Plain data: nothing here makes an environment."""

import json
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    PlainSerializer,
    StringConstraints,
    Tag,
    field_validator,
    model_validator,
)

from clrl.settings import Count, NonNegative, Positive, Settings, Share, Whole

MAX_STRETCHES = 10_000

Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), Field(coerce_numbers_to_str=True)
]
Levels = Annotated[list[Whole], Field(min_length=1)]
Told = Literal["labels", "boundaries", "nothing"]


def _import_name(function: Callable[..., Any] | str | None) -> str | None:
    if not callable(function):
        return function
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def _require_plain_data(kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(kwargs, allow_nan=False)
    except TypeError as error:
        raise ValueError(f"must be plain data, since a run stores them ({error})") from None
    return kwargs


Kwargs = Annotated[dict[str, Any], AfterValidator(_require_plain_data)]
Function = Annotated[Callable[..., Any] | Name, PlainSerializer(_import_name)]


class Times(Settings):
    times: float


def _kind_of_change(given: Any) -> str:
    return "<times>" if isinstance(given, dict | Times) else "<list>" if isinstance(given, list | tuple) else "<one>"


Change = Annotated[
    Annotated[float, Tag("<one>")] | Annotated[list[float], Tag("<list>")] | Annotated[Times, Tag("<times>")],
    Discriminator(_kind_of_change),
]


class Wrapper(Settings):
    """One of Gymnasium's or MiniGrid's by its name, `module:Class`, or a function from an environment to another."""

    name: Function
    kwargs: Kwargs = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        if isinstance(given, dict) and len(given) == 1 and "name" not in given:
            ((name, kwargs),) = given.items()
            return {"name": name, "kwargs": kwargs or {}}
        if isinstance(given, partial) and not given.args:
            return {"name": given.func, "kwargs": given.keywords}
        return {"name": given} if isinstance(given, str) or callable(given) else given

    @property
    def own_code(self) -> str | None:
        """Recording counts too, since it writes wherever its `kwargs` say."""
        name = str(_import_name(self.name))
        return name if ":" in name or name == "RecordVideo" else None


class Noise(Settings):
    """Each is a chance per step, but for `rewards` and a vector's `observations`: those are standard deviations."""

    observations: NonNegative = 0.0
    sticky_actions: Share = 0.0
    random_actions: Share = 0.0
    rewards: NonNegative = 0.0
    flipped_rewards: Share = 0.0

    def __bool__(self) -> bool:
        return any(level for _, level in self)


class Drift(Settings):
    """How a task takes over from the one before it, `over` this share of its stretch."""

    kind: Literal["sudden", "gradual", "incremental"] = "sudden"
    over: Annotated[float, Field(gt=0, le=1)] = 0.5

    @model_validator(mode="wrap")
    @classmethod
    def _expand_shorthand(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        return validate({"kind": given} if isinstance(given, str) else given)


class Task(Settings):
    """One environment: a Gymnasium `id`, or a function `make` that returns one."""

    id: Name | None = None
    make: Function | None = None
    name: Name | None = None
    steps: Count | None = None
    levels: Levels | None = None
    test_levels: Levels | None = None
    kwargs: Kwargs = Field(default_factory=dict)
    physics: dict[Name, Change] = Field(default_factory=dict)
    wrappers: list[Wrapper] = Field(default_factory=list)
    actions: list[Whole] | None = None
    looks: dict[Name, Name] = Field(default_factory=dict)
    noise: Noise | None = None
    drift: Drift | None = None
    score_range: tuple[float, float] | None = None
    scored_by: Literal["return", "success"] = "return"
    workers: Annotated[Whole, Field(le=1024)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"id": given}
        return {"make": given} if callable(given) else given

    @field_validator("wrappers", mode="before")
    @classmethod
    def _list_wrappers(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return [{name: kwargs} for name, kwargs in given.items()]
        return [given] if isinstance(given, str) or callable(given) else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.id is None) == (self.make is None):
            raise ValueError("a task needs either `id` (a Gymnasium id) or `make` (a function)")
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise ValueError("score_range is [worst, best], and best must be the larger")
        return self

    @property
    def label(self) -> str:
        """The name that the task has, or would have by default."""
        function = getattr(self.make, "__name__", self.make if isinstance(self.make, str) else "<unnamed>")
        return self.name or self.id or str(function)

    @property
    def identity(self) -> dict[str, Any]:
        """What makes it this task, as plain data: not how it begins, how long it trains or in which processes."""
        return self.model_dump(mode="json", exclude={"steps", "workers", "drift"})

    @property
    def own_code(self) -> str | None:
        """The user's code that making this task imports, if any."""
        named = _import_name(self.make), self.id if self.id and ":" in self.id else None
        return next(filter(None, [*named, *(wrapper.own_code for wrapper in self.wrappers)]), None)


class Evaluation(Settings):
    """How much evaluation a run does. None of it changes what the agent learns."""

    episodes: Annotated[Count, Field(le=100_000)] = 100
    curve_points: Annotated[Whole, Field(le=100_000)] = 10
    curve_episodes: Count = 32
    curve_tasks: Count = 16
    deterministic: bool = False
    max_episode_steps: Count = 100_000
    threshold: float = 0.8


class Layouts(Settings):
    """The pool of MiniGrid layouts that compiled training draws from. Size 0 makes one per episode."""

    pool: Whole = 2048
    renew_every: Count = 2048


class Stretch(NamedTuple):
    """One period of training: the steps that each task, by its column, gets in it.

    Unless its task comes suddenly, `drift` has the column of the task before and how that one gives way.
    """

    steps_by_task: dict[int, int]
    drift: tuple[int, Drift] | None = None

    @property
    def steps(self) -> int:
        return sum(self.steps_by_task.values())

    @property
    def task(self) -> int | None:
        """The task that trains, or None where several are mixed."""
        return next(iter(self.steps_by_task)) if len(self.steps_by_task) == 1 else None


class Sequence(Settings):
    """Tasks in the order that an agent meets them. A name that comes again is the same task."""

    name: Name = "sequence"
    description: str = ""
    steps: Count = 200_000
    cycles: Count = 1
    told: Told = "labels"
    order: Literal["fixed", "random", "diversity", "information-gain", "learning-progress"] = "fixed"
    probe_steps: Count = 2048
    move_on_at: Positive | None = None
    patience: Count | None = None
    drift: Drift = Field(default_factory=Drift)
    noise: Noise = Field(default_factory=Noise)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    layouts: Layouts = Field(default_factory=Layouts)
    tasks: Annotated[list[Task], Field(min_length=1)]

    @field_validator("tasks")
    @classmethod
    def _name_tasks(cls, tasks: list[Task]) -> list[Task]:
        named, first_by_name = [], dict[str, Task]()
        unnamed: dict[int, str] = {}
        for position, task in enumerate(tasks, 1):
            name = task.label
            if name in ("<lambda>", "<unnamed>"):
                name = unnamed.setdefault(id(task.make), f"task-{position}")
            named.append(task.model_copy(update={"name": name}))
            definition = named[-1].model_copy(update={"steps": None, "drift": None})
            if vars(first_by_name.setdefault(name, definition)) != vars(definition):
                raise ValueError(f"two different tasks are both called {name!r}. Give each its own `name`")
        return named

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.tasks) * self.cycles > MAX_STRETCHES:
            raise ValueError(f"tasks times cycles is over the limit of {MAX_STRETCHES:,}")
        if self.order not in ("fixed", "random") and self.told != "labels":
            raise ValueError(f"with `order: {self.order}` the agent picks its tasks, so it must be told the labels")
        if self.order != "fixed" and any(stretch.drift for stretch in self.stretches()):
            raise ValueError("a task can drift in only from a known task before it, so drift needs `order: fixed`")
        return self

    @property
    def distinct(self) -> list[Task]:
        """Each task once, in order of first appearance: the columns of every matrix.

        One with no `noise` of its own has the sequence's.
        """
        first_by_name: dict[str, Task] = {}
        for task in self.tasks:
            first_by_name.setdefault(task.label, task)
        shared = {"noise": self.noise} if self.noise else None
        return [
            task.model_copy(update=shared) if shared and task.noise is None else task for task in first_by_name.values()
        ]

    @property
    def ends_early(self) -> bool:
        """Whether a stretch may end before its steps are done."""
        return self.move_on_at is not None or self.patience is not None

    @property
    def names(self) -> list[str]:
        return [task.label for task in self.distinct]

    def stretches(self) -> list[Stretch]:
        """As listed. Unless the `order` is fixed, each cycle's are a pool to choose from."""
        columns = {name: column for column, name in enumerate(self.names)}
        stretches: list[Stretch] = []
        for task in self.tasks * self.cycles:
            column, drift = columns[task.label], task.drift or self.drift
            before = stretches[-1].task if stretches else None
            slow = None if before is None or before == column or drift.kind == "sudden" else (before, drift)
            stretches.append(Stretch({column: task.steps or self.steps}, slow))
        return stretches
