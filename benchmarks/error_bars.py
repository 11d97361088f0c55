"""How often the 95% intervals of `uncertainty(X)` hold the truth, on simulated data.

Each seed draws new factors, gaps and noise. The truth is put into the reported scale and order, and every
entry that no statement or convention fixes counts once.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from machine import table
from scipy.optimize import linear_sum_assignment

import cpdsl
from cpdsl.assess.chemistry import fmax

NONNEGATIVE = "A >= 0, B >= 0, C >= 0\n"
SHAPE = (12, 30, 16)


@dataclass
class Problem:
    statements: str
    factors: list[np.ndarray]  # a factor that varies is [slice, row, component]
    data: np.ndarray
    parameters: dict[str, np.ndarray] = field(default_factory=dict)  # by the first word of their name
    steps: str = ""
    added: str = ""
    others: dict[str, np.ndarray] = field(default_factory=dict)
    new: tuple[np.ndarray, np.ndarray] | None = None  # scores and cells of samples to predict


def peaks(rows, centres, widths):
    return np.exp(-0.5 * ((np.arange(1, rows + 1)[:, None] - centres) / widths) ** 2)


def places(rng, rows, rank=3):
    return rows * (np.linspace(0.25, 0.75, rank) + rng.uniform(-0.04, 0.04, rank))


def spectra(rng, rows, width=0.12):
    return peaks(rows, rng.permutation(places(rng, rows)), rows * width * rng.uniform(0.8, 1.2, 3))


def drawn(rng, zeros=False):
    """With `zeros`, a quarter of the scores and a third of the loadings lie on their bound."""
    factors = [rng.uniform(0.1, 1, (SHAPE[0], 3)), *(spectra(rng, rows) for rows in SHAPE[1:])]
    if zeros:
        factors[0][np.arange(9), rng.integers(3, size=9)] = 0
        factors[1:] = [(each - 0.01).clip(0) for each in factors[1:]]
    return factors


def cells(factors):
    if len(factors) == 2:
        return factors[0] @ factors[1].T
    return np.einsum("ir,ijr,kr->ijk" if factors[1].ndim == 3 else "ir,jr,kr->ijk", *factors)


def noisy(rng, clean, grows=False, level=0.02):
    """Noise that grows is about ten times as large at the highest cell as at zero."""
    share = np.abs(clean) / np.abs(clean).max()
    sd = np.sqrt(0.05 + 2 * share + 3 * share**2) if grows else 1
    return clean + level * np.abs(clean).max() * sd * rng.standard_normal(clean.shape)


def with_gaps(rng, data):
    """A fifth of the cells at random, and a diagonal band as scatter leaves it."""
    rows, columns = np.indices(data.shape[1:])
    band = np.abs(rows - columns * data.shape[1] / data.shape[2] + 6) < 2
    return np.where(band | (rng.random(data.shape) < 0.2), np.nan, data)


def trilinear(statements="", zeros=False, grows=False, gaps=False, steps=""):
    def draw(rng):
        factors = drawn(rng, zeros)
        data = noisy(rng, cells(factors), grows)
        return Problem(statements, factors, with_gaps(rng, data) if gaps else data, steps=steps)

    return draw


def correlated(statements="", gaps=False):
    def draw(rng):
        factors, lags = drawn(rng), np.abs(np.subtract.outer(*[range(SHAPE[1])] * 2))
        clean = cells(factors)
        data = clean + np.linalg.cholesky(0.6**lags) @ (noisy(rng, clean) - clean)
        return Problem(statements, factors, with_gaps(rng, data) if gaps else data)

    return draw


def uneven_samples(rng):
    factors = drawn(rng)
    clean = cells(factors)
    return Problem(
        "", factors, clean + rng.lognormal(-0.5, 0.6, (SHAPE[0], 1, 1)) * (noisy(rng, clean) - clean)
    )


def counts(rng):
    factors = drawn(rng, zeros=True)
    factors[0] *= 60
    return Problem("poisson(X)\n", factors, rng.poisson(cells(factors)).astype(float))


def spikes(rng):
    factors = drawn(rng)
    data = noisy(rng, cells(factors)) + (rng.random(SHAPE) < 0.02) * rng.normal(0, 0.5, SHAPE)
    return Problem("robust(X)\n", factors, data)


def coupled(rng):
    factors = drawn(rng)
    second = noisy(rng, factors[0] @ rng.uniform(0, 1, (3, 20)), level=0.005)
    statements = "tensor Y(sample, marker)\nY ~ cp(A, V)\n"
    return Problem(statements, factors, noisy(rng, cells(factors)), others={"Y": second})


def baseline(rng):
    factors = drawn(rng)
    drift = rng.normal(0, 0.2, (SHAPE[0], 2)) @ np.array([np.ones(SHAPE[1]), np.linspace(-1, 1, SHAPE[1])])
    data = noisy(rng, cells(factors)) + drift[..., None] * np.linspace(1, 0.2, SHAPE[2])
    return Problem("", factors, data, added=" + baseline(time)")


def predicted(grows=False, gaps=False):
    def draw(rng):
        factors = drawn(rng, zeros=True)
        scores = np.vstack([factors[0], rng.uniform(0, 1, (12, 3))])
        data = noisy(rng, cells([scores, *factors[1:]]), grows)
        data = with_gaps(rng, data) if gaps else data
        return Problem(NONNEGATIVE, factors, data[: SHAPE[0]], new=(scores[SHAPE[0] :], data[SHAPE[0] :]))

    return draw


def moving(structure, grows=False):
    def draw(rng):
        scores, _, third = drawn(rng)
        lags = rng.uniform(-1.5, 1.5, (SHAPE[0], 1, 1 if structure == "parafac2" else 3))
        profiles = peaks(SHAPE[1], places(rng, SHAPE[1]) / 2 + SHAPE[1] / 4 + lags, 2.0)
        shares = scores**2 / (scores**2).sum(axis=0)
        shifts = {"shift": lags[:, 0] - (shares * lags[:, 0]).sum(axis=0)} if structure == "shifted" else {}
        statements = f"{structure}(B, across=A)\n" + (
            "A >= 0, C >= 0\n" if structure == "parafac2" else NONNEGATIVE
        )
        factors = [scores, profiles, third]
        return Problem(statements, factors, noisy(rng, cells(factors), grows, 0.005), shifts)

    return draw


def curves(word, hard=False):
    def draw(rng):
        factors = drawn(rng, zeros=hard)
        if word == "gaussian":
            parameters = {"centre": places(rng, SHAPE[1]), "width": rng.uniform(2.5, 4, 3)}
            factors[1] = peaks(SHAPE[1], *parameters.values())
        else:
            parameters = {"lifetime": np.array([3, 8, 20]) * rng.uniform(0.8, 1.2, 3)}
            factors[1] = np.exp(-np.arange(SHAPE[1])[:, None] / parameters["lifetime"])
        data = noisy(rng, cells(factors), hard)
        return Problem(
            f"{word}(B)\n" + NONNEGATIVE * hard, factors, with_gaps(rng, data) if hard else data, parameters
        )

    return draw


def reaction(rng):
    """Bounds, missing cells and growing noise. The spectra's bound tells the two rates apart."""
    fast, slow, times = rng.uniform(0.25, 0.4), rng.uniform(0.04, 0.08), np.arange(60.0)
    first, second = (
        np.exp(-fast * times),
        fast / (fast - slow) * (np.exp(-slow * times) - np.exp(-fast * times)),
    )
    factors = [(spectra(rng, 30) - 0.01).clip(0), np.column_stack([first, second, 1 - first - second])]
    data = np.where(rng.random((30, 60)) < 0.2, np.nan, noisy(rng, cells(factors), grows=True))
    return Problem('kinetics(B, "U -> W -> Y"), A >= 0\n', factors, data, {"rate": np.array([fast, slow])})


def matrix(rng):
    factors = [rng.dirichlet(np.ones(3), 15) * rng.uniform(0.5, 1, (15, 1)), spectra(rng, 30, 0.2)]
    return Problem("A >= 0, B >= 0\n", factors, noisy(rng, cells(factors), level=0.005))


def selective_matrix(rng):
    """Each component has samples and channels of its own, so that bounds alone make it unique."""
    factors = [rng.uniform(0.1, 1, (15, 3)), (spectra(rng, 30, 0.1) - 0.02).clip(0)]
    factors[0][:3] *= np.eye(3)
    return Problem("A >= 0, B >= 0\n", factors, noisy(rng, cells(factors), level=0.005))


HARD = {"zeros": True, "grows": True, "gaps": True}
CASES = {
    "plain": trilinear(),
    "bounds, many active": trilinear(NONNEGATIVE, zeros=True),
    "missing cells": trilinear(gaps=True),
    "growing noise, not stated": trilinear(grows=True),
    "growing noise, estimate(signal)": trilinear("sd(X) = estimate(signal)\n", grows=True),
    "all three, noise not stated": trilinear(NONNEGATIVE, **HARD),
    "all three, estimate(signal)": trilinear(NONNEGATIVE + "sd(X) = estimate(signal)\n", **HARD),
    "all three, normalize": trilinear(NONNEGATIVE, steps=" | normalize(sample)", **HARD),
    "samples of uneven noise, not stated": uneven_samples,
    "correlated noise, not stated": correlated(),
    "correlated noise, not stated, missing cells": correlated(gaps=True),
    "correlated noise, ar1, missing cells": correlated("cov(X, time) = ar1(0.6)\n", gaps=True),
    "poisson": counts,
    "robust, with spikes": spikes,
    "smooth": trilinear("smooth(B)\n"),
    "unimodal": trilinear(NONNEGATIVE + "unimodal(B)\n"),
    "splines": trilinear("B = bspline(14) @ Bc\n"),
    "coupled to a table": coupled,
    "baseline": baseline,
    "parafac2": moving("parafac2"),
    "shifted": moving("shifted"),
    "shifted, growing noise": moving("shifted", grows=True),
    "gaussian": curves("gaussian"),
    "gaussian, all three": curves("gaussian", hard=True),
    "exponential": curves("exponential"),
    "exponential, all three": curves("exponential", hard=True),
    "kinetics, all three": reaction,
    "predict": predicted(),
    "predict, all three": predicted(grows=True, gaps=True),
    "varies (band)": moving("varies"),
    "two-way (band)": matrix,
    "two-way, unique by its zeros (band)": selective_matrix,
}


def fitted(problem, seed, modes=("sample", "time", "wavelength")):
    names = "ABC"[: len(problem.factors)]
    modes = ", ".join(modes[: len(names)])
    text = f"tensor X({modes}){problem.steps}\nX ~ cp({', '.join(names)}, rank=3){problem.added}\n"
    model = cpdsl.parse(f"{text}{problem.statements}uncertainty(X)\nfit(seed={seed}, starts=4)\n")
    return model.fit(data={"X": problem.data, **problem.others})


def as_reported(factors, found):
    """The truth in the fit's order, sign and scale, and that order. One factor carries the sizes."""
    flat = [[each.reshape(-1, 3) for each in own] for own in (factors, found)]
    cosines = [
        (a / np.linalg.norm(a, axis=0)).T @ (b / np.linalg.norm(b, axis=0))
        for a, b in zip(*flat, strict=True)
    ]
    order = np.argsort(linear_sum_assignment(np.abs(np.prod(cosines, axis=0)), maximize=True)[1])
    factors, sizes = [each[..., order] for each in factors], []
    measures = [
        lambda f: np.linalg.norm(f, axis=-2),
        lambda f: np.sqrt((f**2).sum(axis=-2).reshape(-1, 3).mean(axis=0)),
        lambda f: np.abs(f).max(axis=-2),
    ]
    for own, theirs, cosine in zip(factors, found, cosines, strict=True):
        measure = next((each for each in measures if np.allclose(each(theirs), 1, atol=1e-4)), None)
        sizes.append(measure and measure(own) * np.sign(cosine[order, np.arange(3)]))
    total = np.prod(np.broadcast_arrays(*(size for size in sizes if size is not None)), axis=0)
    scaled = [f * total if s is None else f / s[..., None, :] for f, s in zip(factors, sizes, strict=True)]
    return scaled, order, total


def z_scores(problem, seed):
    """Errors over standard errors, for scores, loadings and parameters."""
    result, names = fitted(problem, seed), "ABC"[: len(problem.factors)]
    if "kinetics" in problem.statements:  # the scheme sets the order and the scale
        truth, order = problem.factors, slice(None)
    else:
        truth, order, sizes = as_reported(problem.factors, [np.asarray(result[name]) for name in names])
    if problem.new:
        result, names = result.predict({"X": problem.new[1]}), "A"
        truth = [problem.new[0][:, order] * sizes]
    found = defaultdict(list)
    for name, true in zip(names, truth, strict=True):
        values, sd = np.asarray(result[name]), result.extras[f"uncertainty/{name}"]
        is_free = sd > 1e-7 * np.abs(values).max()
        found["scores" if name == "A" else "loadings"].append((values - true)[is_free] / sd[is_free])
    if "uncertainty/areas" in result.extras:
        true = truth[0] * np.trapezoid(truth[1], axis=-2) * truth[2].sum(axis=0)
        found["areas"].append(
            ((result.tables["areas"].cells - true) / result.extras["uncertainty/areas"]).ravel()
        )
        if not problem.parameters and truth[1].ndim == 2 and "time" not in problem.statements + problem.added:
            eems = fitted(problem, seed, ("sample", "emission", "excitation"))
            scores, *loadings = as_reported(problem.factors, [np.asarray(eems[name]) for name in names])[0]
            true = fmax([scores, *loadings])
            found["Fmax"].append(
                ((eems.tables["fmax"].cells - true) / eems.extras["uncertainty/fmax"]).ravel()
            )
    for word, true in problem.parameters.items():
        rows = [cells for _, cells in result.tables["parameters"].lines() if cells[0].startswith(word)]
        _, values, sd = zip(*rows, strict=True)
        found["parameters"].append((np.array(values) - true[..., order].T.ravel()) / np.array(sd))
    return {kind: np.concatenate(each) for kind, each in found.items()}


def coverage(name, seeds):
    """By kind of number: the share within 1.96 standard errors."""
    draws = [z_scores(CASES[name](np.random.default_rng(seed)), seed) for seed in seeds]
    return {
        kind: np.mean(np.abs(np.concatenate([each[kind] for each in draws])) <= 1.96) for kind in draws[0]
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the cases whose name holds one of these")
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=40)
    options, kinds = parser.parse_args(), ("scores", "loadings", "parameters", "areas", "Fmax")
    print(table(["Case", *map(str.capitalize, kinds)], []).rstrip())
    for name in (name for name in CASES if not options.words or any(word in name for word in options.words)):
        shares = coverage(name, range(options.seed, options.seed + options.seeds))
        print(
            f"| {name} | " + " | ".join(f"{shares[k]:.1%}" if k in shares else "" for k in kinds) + " |",
            flush=True,
        )


if __name__ == "__main__":
    main()
