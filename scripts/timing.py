"""What the speed benchmarks share. They run on Linux."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any


def on_one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def alone(function: Any, *arguments: Any) -> Any:
    """In a process of its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def steps_per_second(do_chunk: Callable[[], object], chunk_steps: int, seconds: float) -> float:
    """The first chunk, with its start-up and compilation, is not timed."""
    do_chunk()
    chunks, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        do_chunk()
        chunks += 1
    return chunks * chunk_steps / elapsed


def command(*arguments: str, **environment: str) -> tuple[float, float, str]:
    """The seconds, the peak megabytes and the output of one `clrl` command."""
    start, line = time.perf_counter(), [sys.executable, "-m", "clrl", *arguments]
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | environment
    ) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(line)} failed:\n{output}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def train(*arguments: str, **environment: str) -> tuple[float, float, str, dict[str, Any]]:
    """`command`'s three, and the results."""
    with tempfile.TemporaryDirectory() as out:
        measured = command("train", *arguments, "--out", out, **environment)
        return *measured, json.loads(Path(out, "results.json").read_text())


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    """In Markdown, each row as it comes."""
    print(f"| {' | '.join(header)} |\n" + "|---" * len(header) + "|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()
