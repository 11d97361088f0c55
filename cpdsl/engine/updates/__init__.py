"""Block updates. Each sees only a quadratic and its rules, never a tensor."""

from cpdsl.engine.updates.admm import Admm
from cpdsl.engine.updates.alignment import Alignment
from cpdsl.engine.updates.base import Update
from cpdsl.engine.updates.fista import Fista, ProximalGradient
from cpdsl.engine.updates.gauss_newton import GaussNewton
from cpdsl.engine.updates.hals import Hals, PairwiseExchange
from cpdsl.engine.updates.least_squares import LeastSquares, ProjectedLeastSquares
from cpdsl.engine.updates.parafac2 import Procrustes, SplitProcrustes
from cpdsl.engine.updates.pursuit import Pursuit
from cpdsl.plan import Block, Search

_UPDATES: dict[str, type[Update]] = {
    "least_squares": LeastSquares,
    "projected_least_squares": ProjectedLeastSquares,
    "procrustes": Procrustes,
    "alignment": Alignment,
    "hals": Hals,
    "pairwise_exchange": PairwiseExchange,
    "fista": Fista,
    "gauss_newton": GaussNewton,
    "proximal_gradient": ProximalGradient,
    "pursuit": Pursuit,
}


def update_for(block: Block, search: Search) -> Update:
    if block.update == "procrustes" and block.admm_constraints:
        return SplitProcrustes(block, search)
    inner = _UPDATES[block.update](block, search)
    return Admm(block, search, inner) if block.admm_constraints else inner
