"""A PARAFAC2 factor with a basis, as a free one whose slices must each lie within that basis.

Slices are then solved one by one. Their coefficients would be one linear system over all slices.
"""

from dataclasses import replace

import numpy as np

from cpdsl.constraints.subspace import Subspace
from cpdsl.ir import Image, Known, Model, Restriction, Term, Unknown
from cpdsl.lower.merge import padded_rows, with_images
from cpdsl.plan import Step


def without_slice_bases(model: Model, steps: list[Step]) -> tuple[Model, dict[str, Image]]:
    """Also gives the coefficients that it removed, as images of the new unknowns."""
    removed: dict[str, Image] = {}
    for number in range(len(model.terms)):
        term = model.terms[number]
        match term.factors[term.varying.mode].parts if term.varying else ():
            case Known() as basis, Unknown() as unknown if _is_only_through(basis, unknown, model):
                model, removed[unknown.name] = _freed(model, term, basis, unknown)
                decision = f"{unknown.name} is found after the fit, from the profiles."
                steps.append(Step("Basis", decision, "Each slice can then be solved by itself."))
    return model, removed


def _is_only_through(basis: Known, unknown: Unknown, model: Model) -> bool:
    used = [r.target for r in model.restrictions] + [side for t in model.ties for side in (t.left, t.right)]
    used += [matrix.image for matrix in model.matrices.values() if matrix.name != unknown.name]
    is_alike = unknown.is_complex or np.isrealobj(basis.values)
    return is_alike and all(image.parts == (basis, unknown) for image in used if unknown in image.unknowns)


def _freed(model: Model, term: Term, basis: Known, unknown: Unknown) -> tuple[Model, Image]:
    assert term.varying
    name, width = term.factor_names[term.varying.mode], unknown.slices[0]
    lengths = tuple(axis.size for axis in model.matrices[name].slice_axes)
    slices = (max(lengths),) * len(lengths)
    whole = Unknown(name, (sum(slices), unknown.shape[1]), unknown.is_complex, slices)
    profiles = Image((whole,), None if lengths == slices else padded_rows(lengths))

    rules: dict[bytes, Subspace] = {}  # slices that share a rule are solved together
    inverse, restrictions = np.zeros((unknown.shape[0], whole.shape[0]), basis.values.dtype), []
    for number, rows in enumerate(np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])):
        own = slice(number * width, (number + 1) * width)
        block = basis.values[rows, own]
        if (key := block.tobytes()) not in rules:
            rules[key] = Subspace(block)
        inverse[own, number * slices[0] + np.arange(len(rows))] = rules[key].inverse
        origin = model.matrices[name].definition or term.origin
        restrictions.append(Restriction(profiles.take(rows), rules[key], origin))
    coefficients = Image((Known(f"the inverse of {basis.name}", inverse), whole))

    def new(image: Image) -> Image:
        if unknown not in image.unknowns:
            return image
        return (profiles if image.parts[0] is basis else coefficients).take(image.rows, image.columns)

    model = with_images(model, new)
    unknowns = tuple(whole if each == unknown else each for each in model.unknowns)
    return replace(model, unknowns=unknowns, restrictions=(*model.restrictions, *restrictions)), coefficients
