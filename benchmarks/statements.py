"""What each statement of the language costs beside a plain fit of the same simulated data.

The data obey the statement. The plain fit is non-negative unless the data are complex or signed.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from cases import bands, gcms, multiplied, noisy, peaks, sized
from machine import hardware, restart_without_overrides, table, typical_time
from plain import fit_plainly, is_signed
from scipy.linalg import hankel, toeplitz

import cpdsl

RANK = 4
HEAD = f"tensor X(a, b, c)\nX ~ cp(A, B, C, rank={RANK})\n"


def spectra(rng, rows):
    return bands(rng, rows, RANK)


def apart(rng, rows):
    return (peaks(rows, np.linspace(0.125, 0.875, RANK), 0.05) - 0.1).clip(min=0)


def orthonormal(rng, rows):
    return np.linalg.qr(spectra(rng, rows))[0]


def closed(rng, rows):
    return rng.dirichlet([0.7] * RANK, rows)


def rising(rng, rows):
    return spectra(rng, rows).cumsum(axis=0)


def shifted(rng, rows):
    return toeplitz(rng.random(rows) ** 4, np.zeros(RANK))


def lagged(rng, rows):
    return hankel(rng.random(rows) ** 4, np.zeros(RANK))


def decays(rng, rows):
    return np.exp(-np.linspace(0, 1, rows)[:, None] * 3.0 ** np.arange(RANK))


def mixed(rng, rows):
    return bands(rng, rows, RANK - 1) @ np.hstack([np.eye(RANK - 1), rng.random((RANK - 1, 1))])


def repeated(rng, rows):
    return bands(rng, rows, 2).repeat(2, axis=1)


@dataclass(frozen=True)
class Trial:
    """A statement about B, with A and C non-negative. It may use the arrays that `inputs` names."""

    statement: str
    truth: Callable[[np.random.Generator, int], np.ndarray] | None = spectra  # None for shifting peaks
    uses: str = ""
    missing: float = 0.0

    @property
    def title(self) -> str:
        return f"`{self.statement}`" + f", {self.missing:.0%} missing" * bool(self.missing)

    def text(self) -> str:
        declared = {"": "", "Y": "tensor Y(b, v)"}.get(self.uses, f"known {self.uses}")
        return f"{HEAD}{declared}\nA >= 0, C >= 0\n{self.statement}"

    def inputs(self, seed: int, scale: float) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(seed)
        samples, rows, columns = sized(scale, 60, 100, 50)
        profiles = (self.truth or spectra)(rng, rows)
        factors = [rng.random((samples, RANK)), profiles, bands(rng, columns, RANK)]
        values = noisy(rng, factors) if self.truth else gcms(rng, RANK, scale)["X"]
        values[rng.random(values.shape) < self.missing] = np.nan
        others = {
            "k": profiles[:, 0],
            "D": np.hstack([profiles, *(spectra(rng, rows) for _ in range(20))]),
            "E": 0.02 * np.sqrt(abs(multiplied(factors)) + 0.05),
            "e": rng.uniform(0.01, 0.03, rows),
            "Y": noisy(rng, [profiles, rng.random((80, RANK))]),
        }
        return {"X": values} | ({self.uses: others[self.uses]} if self.uses else {})


PARAFAC2 = "parafac2(B, across=A)"
TRIALS = [
    Trial("B >= 0, B[1:5, 1] = 0", apart),
    Trial("B >= 0, B[:, 1] = k", uses="k"),
    Trial("B >= 0, sum(B, col) = 1"),
    Trial("B >= 0, sum(B, row) = 1", closed),
    Trial("B >= 0, l0(B, col) <= 40", apart),
    Trial("B >= 0, l0(B, row) <= 1", apart),
    Trial("rank(B) <= 3", mixed),
    Trial("orthogonal(B)", orthonormal),
    Trial("orthonormal(B)", orthonormal),
    Trial("B >= 0, orthogonal(B)", apart),
    Trial("B >= 0, unimodal(B)"),
    Trial("B >= 0, increasing(B)", rising),
    Trial("smooth(B)"),
    Trial("B >= 0, smooth(B)"),
    Trial("B >= 0, smooth(B), unimodal(B)"),
    Trial("toeplitz(B)", shifted),
    Trial("hankel(B)", lagged),
    Trial("vandermonde(B)", decays),
    Trial("B >= 0, penalize 0.1 * l1(B)"),
    Trial("B >= 0, penalize 0.01 * l2(B)"),
    Trial("B >= 0, penalize 0.1 * tv(B)"),
    Trial("B >= 0, penalize 0.1 * group(B)"),
    Trial("B = bspline(25) @ Bc"),
    Trial("B = bspline(25) @ Bc, B >= 0"),
    Trial("B = bspline(25) @ Bc, Bc >= 0"),
    Trial("B = Bc @ blocks(2, 2), B >= 0", repeated),
    Trial("B = D @ S, l0(S, col) = 1", uses="D"),
    Trial("B >= 0, B ~ normal(bspline(25) @ Bc, sd=0.1)"),
    Trial("B >= 0, Y ~ cp(B, V)", uses="Y"),
    Trial(f"B >= 0, Y ~ cp(U, V, rank={RANK}), U ~ normal(B, sd=0.1)", uses="Y"),
    Trial("B >= 0, sd(X) = E", uses="E"),
    Trial("B >= 0, sd(X, b) = e", uses="e"),
    Trial("B >= 0, cov(X, b) = ar1(0.8)"),
    Trial("B >= 0, cov(X, b) = ar1(0.8)", missing=0.05),
    Trial("B >= 0, cov(X, b) = estimate()"),
    Trial("B >= 0, robust(X)"),
    Trial(PARAFAC2, None),
    Trial(PARAFAC2, None, missing=0.05),
    Trial(f"{PARAFAC2}, robust(X)", None),
    Trial(f"{PARAFAC2}, B >= 0", None),
    Trial(f"{PARAFAC2}, B >= 0, unimodal(B)", None),
    Trial(f"{PARAFAC2}, smooth(B)", None),
    Trial(f"{PARAFAC2}, B = bspline(25) @ Bc", None),
]


def costs(trial: Trial, seed: int, scale: float) -> list[str]:
    inputs = trial.inputs(seed, scale)
    seconds, result = typical_time(lambda: cpdsl.parse(trial.text()).fit(inputs), 0.3)
    arrays = {name: inputs[name] for name in result.summary["tensors"]}
    signed = {name for name, values in arrays.items() if is_signed(values)}
    plain = typical_time(partial(fit_plainly, result, arrays, signed), 0.3)[0]
    note = "" if result.summary["converged"] else " (not converged)"
    return [trial.title, f"{seconds:.3g}{note}", f"{plain:.3g}", f"{seconds / plain:.1f}×"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", help="time only the statements that hold one of these")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="a factor on every size (1)")
    options = parser.parse_args()
    restart_without_overrides()
    chosen = [t for t in TRIALS if not options.words or any(word in t.statement for word in options.words)]
    rows = [costs(trial, options.seed, options.scale) for trial in chosen]
    print(table(["Statement", "Seconds", "Plain, s", "Ratio"], rows))
    print(hardware())
