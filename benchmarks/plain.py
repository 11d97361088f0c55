"""The plain fit against which the cost of a statement is measured."""

import numpy as np

import cpdsl


def is_signed(values: np.ndarray) -> bool:
    """More of it is negative than noise explains."""
    return np.iscomplexobj(values) or np.nansum(values.clip(max=0) ** 2) > 0.02 * np.nansum(values**2)


def fit_plainly(result: cpdsl.Result, arrays: dict[str, np.ndarray], signed: set[str]) -> None:
    for name, values in arrays.items():
        factors = "ABCDEF"[: values.ndim]
        rank, starts = result.summary["tensors"][name]["rank"], result.summary["starts"]
        lines = [f"tensor X({', '.join(factors.lower())})", f"X ~ cp({', '.join(factors)}, rank={rank})"]
        lines += [f"{factor} >= 0" for factor in factors if name not in signed]
        cpdsl.parse("\n".join([*lines, f"fit(starts={starts})"])).fit({"X": values})
