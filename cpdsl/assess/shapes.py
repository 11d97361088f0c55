"""Whether the peaks, decays or reaction scheme that a model states suit the data."""

from collections.abc import Iterator, Sequence

import numpy as np

from cpdsl import ir
from cpdsl.assess.fit import Fit
from cpdsl.assess.lookahead import WeightedAls, sampled
from cpdsl.constraints.parametric import Parametric
from cpdsl.result import Finding
from cpdsl.result.slices import as_cp, multiply_out, sliced_mode
from cpdsl.wording import listed

_MOST = 0.5  # of the loss, beyond the share of noise that free columns take
_SWEEPS = 20
_MATTERS = 0.01**2  # of the weakest component's size; an instrument's drift leaves less


def misshapen(model: ir.Model, fits: Sequence[Fit]) -> Iterator[Finding]:
    """Of the terms of one tensor."""
    for fit in fits:
        alike = [each for each in fits if each.term.varying_modes == fit.term.varying_modes]
        yield from _misshapen(model, fit, [each for each in alike if each is not fit])


def _misshapen(model: ir.Model, fit: Fit, beside: Sequence[Fit]) -> Iterator[Finding]:
    """Each factor with such a statement is refitted without it, on an excerpt, and for comparison held.

    All else is refitted too, also the terms `beside` it, as that has bent to make up for the form.
    """
    shaped = [each for each in model.constraints if isinstance(each.rule, Parametric)]
    for mode, (name, expr) in enumerate(zip(fit.term.factor_names, fit.term.factors, strict=True)):
        texts = dict.fromkeys(
            each.origin.text for each in shaped if set(each.target.unknowns) & set(expr.unknowns)
        )
        if not texts or fit.loss <= fit.rounding:
            continue
        excerpt = sampled(fit)
        terms = [excerpt.factors, *(each.excerpt(excerpt.rows).factors for each in beside)]
        joined = [np.concatenate(own, axis=-1) for own in zip(*terms, strict=True)]
        tensors, factors = as_cp([excerpt.weights, excerpt.residual], joined, fit.sample)
        if (sliced := sliced_mode(excerpt.factors)) is not None:
            mode = int(mode not in (sliced, fit.sample))
        als, residual = WeightedAls(tensors[0]), tensors[1]
        data, loss = residual + multiply_out(factors), als.loss(residual)
        kept, left = (als.left(data, factors, _SWEEPS, held) for held in ([mode], []))
        spare = als.spare(mode, factors[0].shape[1])
        gain = kept - left / spare if spare > _MOST else 0.0
        if gain > max(_MOST * loss, _MATTERS * fit.weakest):
            message = (
                f"{listed([*texts])} does not suit {fit.term.name}: leaving {name} free would remove about"
                f" {min(gain / loss, 0.99):.0%} of the residual. So the parameters are biased."
            )
            remedy = f"Look at {name} without it. Another shape or scheme, or one more component, may do."
            yield fit.finding(
                "wrong-shape", message, remedy, mode=fit.term.modes[fit.term.factor_names.index(name)]
            )
