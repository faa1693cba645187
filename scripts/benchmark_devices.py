"""Training speed on one core beside that on a GPU, and whether `--device auto` takes the faster. Linux only."""

from statistics import median
from typing import Annotated, Any

import typer
from benchmark_algorithms import STEADY, STEADY_DQN, started, training_speed
from timing import on_one_core, print_table

import clrl
from clrl.config.resolve import resolve_sequence
from clrl.evaluation import find_facts
from clrl.experiment.machine import choose_device

GRID = "MiniGrid-DoorKey-8x8-v0"
STEADILY = {"dqn": STEADY_DQN, "sac": STEADY}


def workload(task: "str | clrl.Task", algorithm: str, width: int = 0, **settings: Any) -> tuple[Any, dict[str, Any]]:
    given = STEADILY.get(algorithm, {}) | ({"policy_kwargs": {"net_arch": [width, width]}} if width else {})
    return task, {"algorithm": algorithm, "blank_inputs": False, "hyperparameters": given} | settings


WORKLOADS = {
    **{f"PPO on views, {width} wide": workload(GRID, "ppo", width) for width in (64, 256, 512, 1024)},
    **{f"PPO on CartPole, {width} wide": workload("CartPole-v1", "ppo", width) for width in (64, 256, 512)},
    **{f"DQN on views, {width} wide": workload(GRID, "dqn", width) for width in (256, 512)},
    **{f"SAC on Pendulum, {width} wide": workload("Pendulum-v1", "sac", width) for width in (256, 512)},
    "Recurrent PPO on views, 512 wide": workload(GRID, "recurrent-ppo", 512),
    "PPO from pixels": workload(GRID, "ppo", pixels=True),
    "DQN from pixels": workload(GRID, "dqn", pixels=True),
}
EXTRAS = {f"PPO on `{name}`": workload(resolve_sequence(name).tasks[0], "ppo") for name in ("minatar", "atari")}


def row(name: str, task: Any, settings: dict[str, Any], gpu: str, seconds: float, rounds: int) -> list[str]:
    agents = [started(task, settings, device) for device in ("cpu", gpu)]
    measured = [[training_speed(agent, seconds) for agent in agents] for _ in range(rounds)]
    on_cpu, on_gpu = map(median, zip(*measured, strict=True))
    facts = {name: find_facts(clrl.Task.model_validate(task))}
    chosen = choose_device("auto", agents[0].learner.config, facts)[0].type
    return [name, f"{on_cpu:,.0f}", f"{on_gpu:,.0f}", f"{on_gpu / on_cpu:.1f}", chosen]


def main(
    extras: Annotated[bool, typer.Option(help="Also those that need the `minatar` and `atari` extras.")] = False,
    device: str = "cuda",
    seconds: float = 1,
    rounds: int = 3,
) -> None:
    on_one_core()
    rows = (
        row(name, *each, device, seconds, rounds) for name, each in (WORKLOADS | (EXTRAS if extras else {})).items()
    )
    print_table(["Steps a second", "CPU", "GPU", "Times the CPU's", "`auto` takes"], rows)


if __name__ == "__main__":
    typer.run(main)
