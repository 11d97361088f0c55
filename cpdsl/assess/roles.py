"""What kind of measurement a tensor is."""

from cpdsl import ir
from cpdsl.data.readers.names import kind_of, sample_mode
from cpdsl.result import Roles


def roles(term: ir.Term) -> Roles:
    """Told from the modes' names, as the readers tell them."""
    kinds = [kind_of(mode) for mode in term.modes]
    sample = term.varying.across if term.varying else sample_mode(term.modes)
    kinds[sample] = "sample"
    mass = kinds.index("mass") if "mass" in kinds else None
    if term.varying:
        time, spectrum = term.varying.mode, 3 - term.varying.mode - sample
        elutes = kinds[time] == "time" or (not kinds[time] and kinds[spectrum] in ("mass", "wavelength"))
    elif "emission" in kinds and "excitation" in kinds:
        return Roles(sample, kinds.index("emission"), kinds.index("excitation"))
    else:
        time = kinds.index("time") if "time" in kinds else sample
        spectrum = 3 - time - sample
        elutes = len(kinds) == 3 and time != sample and kinds[spectrum] in ("mass", "wavelength", "emission")
    return Roles(sample, time=time, spectrum=spectrum, mass=mass) if elutes else Roles(sample, mass=mass)
