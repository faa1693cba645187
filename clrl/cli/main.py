"""The commands. Each imports what it needs, so that help and mistakes in files come at once."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import clrl
from clrl.errors import InputError, TrainingError

app = typer.Typer(
    help="Continual reinforcement learning: one agent, a sequence of tasks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_SEQUENCE = "A preset's name, a YAML file, or Gymnasium ids joined by commas."
Device = Annotated[str, Option(help="auto, cpu or cuda.")]


@contextmanager
def _working() -> Iterator[None]:
    """Turns our errors into a message and a status, and keeps environments' prints out of the results."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (InputError, TrainingError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None


@app.command()
def train(
    sequence: Annotated[str, Argument(help=_SEQUENCE)],
    agent: Annotated[str, Option(help="A preset's name or a YAML file.")] = "default",
    seed: Annotated[int, Option(min=0, help="On one machine, the same seed gives the same results.")] = 0,
    steps: Annotated[str | None, Option(metavar="N", help="Steps per task, such as 200000, 2e5 or 200k.")] = None,
    out: Annotated[Path | None, Option(help="The run's folder. By default, one under runs/.")] = None,
    device: Device = "auto",
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting, such as learning_rate=3e-4.")
    ] = None,
    reference: Annotated[bool, Option("--reference", help="Also train what learning_transfer needs.")] = False,
    threads: Annotated[int, Option(min=1, help="For matrix products. Only wide networks gain.")] = 1,
) -> None:
    """Train an agent on a sequence. The same command resumes an unfinished run."""
    from clrl.cli import tables
    from clrl.config import resolve

    with _working():
        overrides = resolve.parse_overrides(assignments or [])
        tasks, settings = resolve.with_overrides(
            resolve.resolve_sequence(sequence), resolve.resolve_agent(agent), overrides
        )
        tasks = tasks if steps is None else resolve.with_steps(tasks, steps)
        try:
            result = clrl.train(
                tasks, settings, seed=seed, out=out, device=device, reference=reference, threads=threads
            )
        except KeyboardInterrupt:
            typer.echo("Stopped. The same command goes on from the last checkpoint.", err=True)
            raise typer.Exit(130) from None
    tables.print_result(result)
    typer.echo(f"Curves: {tables.tensorboard_command(result.path)}", err=True)


@app.command()
def evaluate(
    run: Annotated[Path, Argument(help="A run's folder.")],
    sequence: Annotated[str | None, Argument(help=f"{_SEQUENCE} By default, the run's own.")] = None,
    episodes: Annotated[int | None, Option(min=1, help="Per task. By default, as many as the run played.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of a table.")] = False,
    device: Device = "auto",
    trust: Annotated[bool, Option("--trust", help="Import the methods and environments that the run names.")] = False,
) -> None:
    """Score a trained agent on each task."""
    from clrl.cli import tables

    with _working():
        scores = clrl.evaluate(run, sequence, episodes=episodes, device=device, trust=trust)
    if as_json:
        typer.echo(scores.to_json(), nl=False)
    else:
        tables.print_scores(scores)


@app.command("list")
def list_presets(
    methods: Annotated[bool, Option("--methods", help="List the methods and their options instead.")] = False,
) -> None:
    """List the preset sequences and agents."""
    from clrl.cli import tables

    if methods:
        tables.print_methods()
    else:
        tables.print_presets()
