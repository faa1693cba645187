"""Tidy data frames: a column for each variable and a row for each observation."""

import numpy as np
import pandas as pd

from clrl.report.grouping import Section
from clrl.report.statistics import Estimate, Pair


def metrics_frame(sections: list[Section]) -> pd.DataFrame:
    rows = [
        (section.name, group.name, name, len(estimate.sample), *estimate[:-1])
        for section in sections
        for group in section.groups
        for name, estimate in (group.metrics | group.costs).items()
    ]
    figures = dict.fromkeys(Estimate._fields[:-1], float)
    return pd.DataFrame(rows, columns=["sequence", "agent", "metric", "seeds", *figures]).astype(figures)


def pairs_frame(sections: list[Section]) -> pd.DataFrame:
    rows = [
        (section.name, metric, *pair)
        for section in sections
        for metric, pairs in section.pairs.items()
        for pair in pairs
    ]
    return pd.DataFrame(rows, columns=["sequence", "metric", *Pair._fields])


def curves_frame(sections: list[Section]) -> pd.DataFrame:
    parts = []
    for section, group, run in ((s, g, run) for s in sections for g in s.groups for run in g.runs):
        for task, evaluations in zip(run.result.tasks, run.evaluations, strict=True):
            stretch = np.searchsorted(run.result.boundaries, evaluations["step"])
            trains = np.array([False, *(trained in (task, None) for trained in run.result.trained)])
            labels = {"sequence": section.name, "agent": group.name, "seed": run.config.seed, "task": task}
            measured = {name: evaluations[name] for name in evaluations.dtype.names or ()}
            parts.append(pd.DataFrame(labels | {"stretch": stretch, "training": trains[stretch]} | measured))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()
