"""What the studies need to know of a factor that has a matrix for each slice, whatever ties those."""

from cpdsl import ir
from cpdsl.result import Result


def counts_slices(term: ir.Term, mode: int) -> bool:
    """Each row of this mode is a slice with such a matrix."""
    return term.varying_modes is not None and term.varying_modes[1] == mode


def varying_modes(result: Result) -> dict[str, int]:
    """By tensor, the mode along which new slices may have an axis of their own."""
    return {name: tensor.varying[0] for name, tensor in result.tensors.items() if tensor.varying}
