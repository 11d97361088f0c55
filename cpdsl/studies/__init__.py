"""What takes many fits, or a stored one: choosing a rank, validating, predicting, reproducing, simulating.

    choose_ranks(compiled, runtime) -> Compiled                            .rank_choices
    fit_intervals(compiled, runtime, kept=None) -> Result
    interval_plan(compiled) -> Plan
    run_analyses(compiled, result, runtime) -> Result
    scan(job, runtime, ranks=None, param=None) -> Scan                     .recommended, .save(folder)
    predict(result, data, runtime) -> Result
    verify(folder, runtime, data=None) -> Verification                     .passed
    compare(first, second) -> Comparison                                   of results or their folders
    simulate(job, sizes=None, noise=0.02, seed=0, is_complex=None) -> Simulation    .save(folder)

`str()` of each value is its text for the terminal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cpdsl.studies.analyses import run_analyses as run_analyses
    from cpdsl.studies.intervals.fitting import fit_intervals as fit_intervals
    from cpdsl.studies.intervals.local_fit import interval_plan as interval_plan
    from cpdsl.studies.matching.comparison import Comparison as Comparison
    from cpdsl.studies.matching.comparison import compare as compare
    from cpdsl.studies.prediction.scoring import predict as predict
    from cpdsl.studies.resampling.workers import standing_by as standing_by
    from cpdsl.studies.selection.automatic import choose_ranks as choose_ranks
    from cpdsl.studies.selection.scan_result import Scan as Scan
    from cpdsl.studies.selection.scanning import scan as scan
    from cpdsl.studies.simulation.drawing import Simulation as Simulation
    from cpdsl.studies.simulation.drawing import simulate as simulate
    from cpdsl.studies.verification import Verification as Verification
    from cpdsl.studies.verification import verify as verify

_MODULES = {
    "run_analyses": "analyses",
    "fit_intervals": "intervals.fitting",
    "interval_plan": "intervals.local_fit",
    "Comparison": "matching.comparison",
    "compare": "matching.comparison",
    "predict": "prediction.scoring",
    "standing_by": "resampling.workers",
    "choose_ranks": "selection.automatic",
    "Scan": "selection.scan_result",
    "scan": "selection.scanning",
    "Simulation": "simulation.drawing",
    "simulate": "simulation.drawing",
    "Verification": "verification",
    "verify": "verification",
}


def __getattr__(name: str) -> Any:
    """Each study is imported on first use, so that a plain fit pays nothing for them."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
