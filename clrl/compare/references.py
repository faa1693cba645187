"""Sharing the reference runs of `learning_transfer`.

A reference is the agent alone on a task. Methods that only carry something from one task to the next do nothing
there, so agents that differ in no other way have the same references, and only one of them need train them.
"""

import json
from dataclasses import replace

import numpy as np

from clrl import metrics
from clrl.agents.registry import build_methods, spec_of
from clrl.compare.plan import Cell
from clrl.config.run import RunConfig
from clrl.experiment.folder import RunFolder
from clrl.experiment.history import History
from clrl.experiment.results import Result
from clrl.experiment.writing import write_whole


def kinship(cell: Cell, config: RunConfig) -> str:
    """Equal for runs that should have the same references."""
    active = [spec_of(each) for each in build_methods(cell.agent.methods) if not each.idle_at_first]
    agent = config.agent.model_dump(mode="json", exclude={"name", "description", "methods"})
    sequence = config.sequence.model_dump(mode="json", exclude={"name", "description", "cycles"})
    return json.dumps([config.seed, active, agent, sequence], sort_keys=True)


def lacks_reference(result: Result) -> bool:
    """Without scores, or where tasks train at once, none is of use."""
    return not result.has_reference and bool(np.isfinite(result.auc).all())


def borrow_reference(result: Result, lenders: list[Result]) -> bool:
    """Fill in the results from a run that learned its first task exactly alike, if there is one."""
    lender = next((each for each in lenders if each.has_reference and each.auc[0] == result.auc[0]), None)
    if lender is None:
        return False
    folder = RunFolder(result.path)
    with folder.locked():
        life = History(folder.history_file, folder.read_config()).life()
        transfer = metrics.compute(life, lender.reference_auc.tolist())["learning_transfer"]
        filled = replace(
            result, reference_auc=lender.reference_auc, metrics=result.metrics | {"learning_transfer": transfer}
        )
        write_whole(folder.results_file, filled.to_json().encode())
    return True
