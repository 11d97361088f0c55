"""Block updates. Each sees only a quadratic and its rules, never a tensor."""

from cpdsl.engine.updates.atoms import Atoms
from cpdsl.engine.updates.base import Update
from cpdsl.engine.updates.coordinates import Columns, Exchange
from cpdsl.engine.updates.direct import Procrustes, Project, Solve
from cpdsl.engine.updates.gradient import Gradient, GradientStep
from cpdsl.engine.updates.split import Split
from cpdsl.plan import Block, Search

_UPDATES: dict[str, type[Update]] = {
    "solve": Solve,
    "project": Project,
    "procrustes": Procrustes,
    "columns": Columns,
    "exchange": Exchange,
    "gradient": Gradient,
    "gradient_step": GradientStep,
    "atoms": Atoms,
}


def update_for(block: Block, search: Search) -> Update:
    inner = _UPDATES[block.update](block, search)
    return Split(block, search, inner) if block.splits else inner
