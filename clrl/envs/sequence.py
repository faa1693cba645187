"""What an agent meets, and in what order. Plain data: nothing here makes an environment."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, StringConstraints, field_serializer, field_validator, model_validator

from clrl.settings import Count, Settings, Whole

MAX_STRETCHES = 10_000

Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200), Field(coerce_numbers_to_str=True)
]
Levels = Annotated[list[Whole], Field(min_length=1)]


class Task(Settings):
    """One environment: a Gymnasium `id`, or a function `make` that returns one."""

    id: Name | None = None
    make: Callable[..., Any] | Name | None = None
    name: Name | None = None
    steps: Count | None = None
    levels: Levels | None = None
    test_levels: Levels | None = None
    kwargs: dict[str, Any] = Field(default_factory=dict)
    score_range: tuple[float, float] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        if isinstance(given, str):
            return {"id": given}
        return {"make": given} if callable(given) else given

    @field_validator("kwargs")
    @classmethod
    def _require_plain_data(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            json.dumps(kwargs, allow_nan=False)
        except TypeError as error:
            raise ValueError(f"must be plain data, since a run stores them ({error})") from None
        return kwargs

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.id is None) == (self.make is None):
            raise ValueError("a task needs either `id` (a Gymnasium id) or `make` (a function)")
        if self.score_range and self.score_range[0] >= self.score_range[1]:
            raise ValueError("score_range is [worst, best], and best must be the larger")
        return self

    @field_serializer("make")
    def _name_function(self, make: Callable[..., Any] | str | None) -> str | None:
        if not callable(make):
            return make
        named = make if hasattr(make, "__qualname__") else type(make)
        return f"{named.__module__}:{named.__qualname__}"

    @property
    def label(self) -> str:
        """The name that the task has, or would have by default."""
        function = getattr(self.make, "__name__", self.make if isinstance(self.make, str) else "<unnamed>")
        return self.name or self.id or str(function)

    @property
    def own_code(self) -> str | None:
        """The user's code that making this task imports, if any."""
        return self._name_function(self.make) or (self.id if self.id and ":" in self.id else None)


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
    """One period of training: the steps that each task, by its column, gets in it."""

    steps_by_task: dict[int, int]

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
    told: Literal["labels"] = "labels"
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
            definition = named[-1].model_copy(update={"steps": None})
            if vars(first_by_name.setdefault(name, definition)) != vars(definition):
                raise ValueError(f"two different tasks are both called {name!r}. Give each its own `name`")
        return named

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if len(self.tasks) * self.cycles > MAX_STRETCHES:
            raise ValueError(f"tasks times cycles is over the limit of {MAX_STRETCHES:,}")
        return self

    @property
    def distinct(self) -> list[Task]:
        """Each task once, in order of first appearance: the columns of every matrix."""
        first_by_name: dict[str, Task] = {}
        for task in self.tasks:
            first_by_name.setdefault(task.label, task)
        return list(first_by_name.values())

    @property
    def names(self) -> list[str]:
        return [task.label for task in self.distinct]

    def stretches(self) -> list[Stretch]:
        columns = {name: column for column, name in enumerate(self.names)}
        return [Stretch({columns[task.label]: task.steps or self.steps}) for task in self.tasks] * self.cycles
