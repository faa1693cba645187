"""The names of a report's files, and users' names as labels, file names and commands. Nothing here imports torch."""

import hashlib
import json
import os
import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Iterable
from typing import Any

from clrl.envs.sequence import Task

# Ends the name of a sequence whose order is drawn from the seed, so that its runs pool wherever they are moved.
SHUFFLED = " (shuffled)"
# What a report puts in its folder.
PAGE, SUMMARY_JSON, SUMMARY_CSV, EXPORTS, RECORD = REPORT_FILES = (
    "report.html",
    "summary.json",
    "summary.csv",
    "report",
    "clrl-report.json",
)


def in_no_order(tasks: list[Task]) -> list[Task]:
    """The same list for every shuffle of the tasks."""
    return sorted(tasks, key=lambda task: (task.label, task.steps or 0))


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def file_name(name: str) -> str:
    """One part of a path, on any system. Unlike a run's default folder, it keeps 0.1 apart from 0-1."""
    safe = re.sub(r"[^\w.=+-]+", "-", name).strip(".-") or "unnamed"
    return safe if len(safe) <= 60 else f"{safe[:50]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def show_value(value: Any) -> str:
    """As `--set` would take it."""
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def show_command(words: Iterable[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def numbered(names: Iterable[str]) -> list[str]:
    """With a number after any that came before, in either case."""
    taken, unique = Counter[str](), []
    for name in names:
        while taken[name.casefold()]:
            taken[name.casefold()] += 1
            name = f"{name}-{taken[name.casefold()]}"
        taken[name.casefold()] += 1
        unique.append(name)
    return unique
