"""Models drawn at random from the language, each with small simulated data."""

import numpy as np
from planted import cells, complex_normal, noisy

ON_A_MATRIX = [
    "{} >= 0",
    "{} >= 0",
    "0 <= {} <= 1",
    "-2 <= {} <= 0.5",
    "{} >= 0.01",
    "{} = 0",
    "sum({}, row) = 1",
    "sum({}, col) = 1",
    "sum({}) <= 5",
    "l0({}, col) <= 3",
    "l0({}, row) <= 1",
    "l0({}) <= 7",
    "l1({}, col) <= 2",
    "l1({}, row) = 1",
    "norm({}, col) = 1",
    "norm({}, row) <= 1",
    "norm({}) = 2",
    "orthogonal({})",
    "orthonormal({})",
    "unimodal({})",
    "increasing({})",
    "decreasing({})",
    "smooth({})",
    "smooth({}, 0.5)",
    "toeplitz({})",
    "hankel({})",
    "vandermonde({})",
    "rank({}) <= 1",
    "penalize 0.05 * l1({})",
    "penalize 0.05 * l2({})",
    "penalize 0.05 * tv({})",
    "penalize 0.05 * group({})",
]
SELECTIONS = ["", "", "", "", "", "", "[:, 1]", "[2:5, :]", "[1:4, 1:2]", "[[1, 3, 6], :]"]
STRUCTURES = [
    "{0} = bspline(5) @ {0}c",
    "{0} = W{0} @ {0}c",
    "{0} = {0}c @ blocks({blocks})",
    "unknown H{0}[1, {rank}]\n{0} = {0}c @ H{0}",
    "{0} = D{0} @ {0}c, l0({0}c, col) = 1",
    "{0} = D{0} @ {0}c, l0({0}c, col) <= 2",
    "{0} ~ normal(bspline(4) @ {0}c, sd=0.2)",
    "known {0}",
    "{0}[1, :] = {0}[2, :]",
    "{0}[1, 1] = 0.5",
    "diff({0}) <= 1",
]
NOISE = [
    "sd(X) = 0.1",
    "sd(X) = E",
    "sd(X, {mode}) = e",
    "cov(X, {mode}) = ar1(0.6)",
    "cov(X, {mode}) = estimate()",
    "robust(X)",
]
COUPLINGS = [
    "Y ~ cp(A, V)",
    "Y ~ cp(A, V, weights=q)\npenalize 0.01 * l1(q)",
    "Y ~ cp(U, V, rank=2)\nU[:, 1] = A[:, 1]",
    "Y ~ cp(U, V)\nU ~ normal(A, sd=0.1)",
    "Y ~ cp(U, V)\nU = M @ A",
]
METHODS = [
    "als",
    "projected_als",
    "projected_gradient",
    "proximal_gradient",
    "ao_admm",
    "unit_gradient_optimal",
]


def draw_model(seed, max_iterations=40):
    """The model's text and its data."""
    rng = np.random.default_rng(seed)

    def sometimes(share):
        return rng.random() < share

    order, rank = int(rng.choice([2, 3, 3, 3, 4])), int(rng.integers(1, 4))
    shape, names, modes = rng.integers(6, 10, order), list("ABCF"[:order]), list("ijkl"[:order])
    truth = [complex_normal(rng, n, rank) if seed % 11 == 0 else rng.random((n, rank)) for n in shape]
    tensor = noisy(cells(*truth), rng) * rng.choice([1, 1, 1e-6, 1e6])
    if sometimes(0.3):
        tensor[rng.random(shape) < 0.2] = np.nan
    if sometimes(0.1):
        np.moveaxis(tensor, rng.integers(order), 0)[1] = rng.choice([np.nan, 0])
    data, lines = {"X": tensor}, []
    weights = ", weights=w" if sometimes(0.15) else ""
    steps = rng.choice(["", "", "", "", " | normalize(i)", " | scale(within=j)", " | center(across=i)"])
    if order == 3 and sometimes(0.2):
        lines.append("parafac2(B, across=A)")
        if sometimes(0.5):
            data["X"] = [part[: shape[1] - n % 2] for n, part in enumerate(tensor)]
    matrices = list(names)
    for mode in rng.permutation(order)[: rng.choice([0, 0, 1, 1, 2])]:
        name = names[mode]
        text = rng.choice(STRUCTURES).format(
            name, rank=rank, blocks=rng.choice([f"{rank}", f"1, {max(rank - 1, 1)}"])
        )
        for known, columns in ((f"W{name}", 4), (f"D{name}", 12)):
            if known in text:
                text, data[known] = f"known {known}\n{text}", rng.random((shape[mode], columns))
        data |= {name: truth[mode]} if text == f"known {name}" else {}
        matrices += [f"{name}c"] if f"{name}c" in text else []
        lines.append(text)
    if sometimes(0.3):
        mode = rng.integers(order)
        lines.append(text := rng.choice(NOISE).format(mode=modes[mode]))
        for known, size in (("E", shape), ("e", shape[mode])):
            if text.endswith(f"= {known}"):
                lines.append(f"known {known}")
                data[known] = rng.uniform(0.5, 2, size)
    if sometimes(0.25):
        lines.append(text := rng.choice(COUPLINGS))
        mapping = rng.random((7, shape[0])) if "M @" in text else np.eye(shape[0])
        lines.append("known M\ntensor Y(m, v)" if "M @" in text else "tensor Y(i, v)")
        data |= {"Y": noisy(mapping @ truth[0] @ rng.random((rank, 7)), rng)} | (
            {"M": mapping} if "M @" in text else {}
        )
        matrices += ["V", "U"] if "U" in text else ["V"]
    for _ in range(rng.integers(0, 4)):
        lines.append(rng.choice(ON_A_MATRIX).format(rng.choice(matrices) + rng.choice(SELECTIONS)))
    settings = f"starts={rng.choice([1, 3])}, max_iterations={max_iterations}"
    settings += f", method={rng.choice(METHODS)}" if sometimes(0.1) else ""
    settings += f", compress={[4] * order}" if sometimes(0.2) else ""
    head = f"tensor X({', '.join(modes)}){steps}\nX ~ cp({', '.join(names)}, rank={rank}{weights})"
    return "\n".join([head, *lines, f"fit({settings})"]), data
