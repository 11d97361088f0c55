"""What the studies need to know of a factor that has a matrix for each slice, whatever ties those."""

from cpdsl import ir


def counts_slices(term: ir.Term, mode: int) -> bool:
    """Each row of this mode is a slice with such a matrix."""
    return term.varying_modes is not None and term.varying_modes[1] == mode
