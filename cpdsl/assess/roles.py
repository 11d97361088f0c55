"""What kind of measurement a tensor is."""

from dataclasses import replace

from cpdsl import ir
from cpdsl.data.readers.names import MEASURED
from cpdsl.mode_kinds import kind_of, sample_mode
from cpdsl.result import Roles
from cpdsl.result.slices import declared_order


def roles(term: ir.Term) -> Roles:
    """Told from the modes' names, as the readers tell them."""
    kinds = [kind_of(mode) for mode in term.modes]
    order = declared_order(term)
    sample = order[0] if order else sample_mode(term.modes)
    has_samples = kinds[sample] not in (*MEASURED, "mass")
    kinds[sample] = "sample"
    mass = kinds.index("mass") if "mass" in kinds else None
    if order:
        _, time, spectrum = order
        elutes = kinds[time] == "time" or (not kinds[time] and kinds[spectrum] in ("mass", "wavelength"))
    elif "emission" in kinds and "excitation" in kinds:
        return Roles(sample, kinds.index("emission"), kinds.index("excitation"), has_samples=has_samples)
    else:
        time = kinds.index("time") if "time" in kinds else sample
        spectrum = 3 - time - sample
        elutes = len(kinds) == 3 and time != sample and kinds[spectrum] in ("mass", "wavelength", "emission")
    plain = Roles(sample, mass=mass, has_samples=has_samples)
    return replace(plain, time=time, spectrum=spectrum) if elutes else plain
