"""Rewrite the tables in docs/ that follow from the code. A test fails when they are out of date."""

import re
from pathlib import Path

import clrl
from clrl.agents.defaults import suited
from clrl.agents.registry import built_in
from clrl.envs.spaces import TaskFacts, TaskSpaces

DOCS = Path(__file__).resolve().parent.parent / "docs"
BACKENDS = [
    ("ppo", False),
    ("ppo", True),
    ("recurrent-ppo", False),
    ("recurrent-ppo", True),
    ("dqn", False),
    ("sac", True),
]


def table(rows: list[list[str]]) -> str:
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def support() -> str:
    """Methods that run in the same places share a row."""
    groups: dict[tuple[str | None, ...], list[str]] = {}
    for name, kind in sorted(built_in().items()):
        groups.setdefault(tuple(kind.lacks(*backend) for backend in BACKENDS), []).append(f"`{name}`")
    rows = [
        [
            "Method",
            *(f"{name}, {'continuous' if continuous else 'discrete'}" for name, continuous in BACKENDS),
            "Why not",
        ]
    ]
    for lacks, names in sorted(groups.items(), key=lambda group: any(group[0])):
        reasons = dict.fromkeys(lack.partition(": ")[2] for lack in lacks if lack)
        rows.append([", ".join(names), *("no" if lack else "yes" for lack in lacks), "; ".join(reasons)])
    return table(rows)


def shown(value: object) -> str:
    if isinstance(value, dict):
        return f"{value['start']:g} to {value['end']:g}"
    return f"{value:,}" if type(value) is int else str(value).lower()


def defaults(algorithm: str) -> str:
    discrete, continuous = {"n_actions": 2}, {"n_actions": 1, "action_shape": (1,), "action_bounds": [(-1, 1)]}
    kinds = {
        "MiniGrid": {"observation": "view", "shape": (7, 7, 3), **discrete},
        "Vectors": {"observation": "vector", "shape": (4,), **discrete},
        "Continuous, up to 8 inputs": {"observation": "vector", "shape": (4,), **continuous},
        "Continuous, more": {"observation": "vector", "shape": (17,), **continuous},
        "Pictures": {
            "observation": "picture",
            "shape": (84, 84, 4),
            **(continuous if algorithm == "sac" else discrete),
        },
    }
    columns = {}
    for kind, spaces in kinds.items():
        if algorithm == "ppo" or ("action_shape" in spaces) == (algorithm == "sac"):
            config = suited(clrl.AgentConfig(algorithm=algorithm), {kind: TaskFacts(spaces=TaskSpaces(**spaces))})
            values = {"n_envs": config.n_envs, **config.hyperparameters.model_dump()}
            shape = values.pop("policy_kwargs")
            columns[kind] = values | {key: shape[key] for key in ("net_arch", "activation_fn", "ortho_init")}
    rows = [[f"`{key}`", *(shown(column[key]) for column in columns.values())] for key in columns["Pictures"]]
    return table([["Key", *columns], *rows])


def renewed(page: Path) -> str:
    """Each table stands between `<!-- NAME -->` and `<!-- end -->`."""

    def fill(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n\n{support() if match[1] == 'support' else defaults(match[1])}\n\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", fill, page.read_text(encoding="utf-8"), flags=re.DOTALL)


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(renewed(page), encoding="utf-8")
