"""The summands of the objective. Each gives M and G for any of its views, and its own cost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Protocol

import numpy as np

from cpdsl.engine.memo import Memo
from cpdsl.engine.objective.quadratic import diagonal_gram, gram_times
from cpdsl.engine.objective.views import State, evaluate
from cpdsl.engine.tensor.misfit import Misfit
from cpdsl.kernels.linalg import inner
from cpdsl.plan import PlannedTensor, View

CANCELLATION = 1e-6  # below this share of the total, the cost from M and G has too few digits left


class Summand(Protocol):
    views: list[View]

    def begin_sweep(self, state: State) -> None: ...

    def normal_equations(self, state: State, index: int) -> tuple[np.ndarray, np.ndarray]: ...

    def cost(self, state: State) -> np.ndarray: ...


def data_term(tensor: PlannedTensor, misfit: Misfit) -> "DataTerm":
    return (SummedTerm if tensor.added else DataTerm)(tensor, misfit)


class DataTerm:
    rotating_mode: int | None = None  # its factor is known only up to a rotation of its rows

    def __init__(self, tensor: PlannedTensor, misfit: Misfit) -> None:
        self.tensor, self.misfit, self.current = tensor, misfit, misfit
        self.weight = tensor.weight * misfit.gain
        self.views = [slot.view for slot in tensor.slots]
        modes = range(1 + max(slot.mode for slot in tensor.slots))
        self._slots = [[n for n, slot in enumerate(tensor.slots) if slot.mode == mode] for mode in modes]
        self._slots = [_without_ones(tensor, own) for own in self._slots]
        self._names = [[name for n in slots for name in self.views[n].variables] for slots in self._slots]
        self._bare = [len(slots) == 1 and self.views[slots[0]].is_bare for slots in self._slots]
        self._memo, self._last_mode = Memo(), 0

    @property
    def parts(self) -> Sequence["DataTerm"]:
        """Each term of a sum, as if it alone modelled the data."""
        return (self,)

    def begin_sweep(self, state: State) -> None:
        if self.misfit.is_majorised:
            self.current = self.misfit.majorised(self.factors(state))

    def factors(self, state: State) -> list[np.ndarray]:
        if all(self._bare):
            return [state[name] for (name,) in self._names]
        starts = len(next(iter(state.values())))
        return [
            state[names[0]]
            if self._bare[mode]
            else self._memo.get((mode, starts), [state[n] for n in names], self._factor, state, mode)
            for mode, names in enumerate(self._names)
        ]

    def _gridded(self, state: State, slots: Sequence[int]) -> np.ndarray:
        values = [(evaluate(self.views[n], state), self.tensor.slots[n].grid) for n in slots]
        return reduce(np.multiply, [value.reshape(*value.shape[:2], *grid) for value, grid in values])

    def _factor(self, state: State, mode: int) -> np.ndarray:
        product = self._gridded(state, self._slots[mode])
        return product.reshape(*product.shape[:2], -1)

    def _mode_equations(self, factors: list[np.ndarray], mode: int) -> tuple[np.ndarray, np.ndarray]:
        if self.misfit.is_local:
            return self.misfit.normal_equations(factors, mode)
        self._last_mode = mode
        inputs = [self.current, *factors[:mode], *factors[mode + 1 :]]
        return self._memo.get(mode, inputs, self.current.normal_equations, factors, mode)

    def normal_equations(self, state: State, index: int) -> tuple[np.ndarray, np.ndarray]:
        rhs, gram = self._mode_equations(self.factors(state), self.tensor.slots[index].mode)
        return self._for_slot(rhs, gram, state, index)

    def _for_slot(
        self, rhs: np.ndarray, gram: np.ndarray, state: State, index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        slot = self.tensor.slots[index]
        if len(self._slots[slot.mode]) > 1:
            partners = self._gridded(state, [n for n in self._slots[slot.mode] if n != index])
            rhs, gram = _through_product(rhs, gram, partners, slot.grid)
        return (rhs, gram) if self.weight == 1 else (self.weight * rhs, self.weight * gram)

    def damps(self, state: State, name: str, moved: np.ndarray) -> bool:
        """As `Misfit.damps`, for a step of one variable."""
        factors, after, damped = self.factors(state), state | {name: moved}, False
        for mode in {n for part in self.parts for n, names in enumerate(part._names) if name in names}:
            factor = np.concatenate([part._factor(after, mode) for part in self.parts], axis=1)
            damped |= self.misfit.damps(factors, mode, factor)
        return damped

    def cost(self, state: State) -> np.ndarray:
        factors, misfit = self.factors(state), self.current
        if misfit.is_local:
            return self.weight * misfit.residual_cost(factors)
        rhs, gram = self._mode_equations(factors, self._last_mode)
        factor = factors[self._last_mode]
        cost = misfit.total + inner(factor, gram_times(gram, factor) - 2 * rhs)
        if misfit.is_exact and cost.min() < CANCELLATION * misfit.total:
            cost = misfit.residual_cost(factors)
        return self.weight * cost


class SummedTerm(DataTerm):
    """A sum of CP terms is one CP term whose factors F = [F₁ F₂ …] stand side by side.

    So one MTTKRP serves them all, and term 1 has the normal equations G₁₁ F₁ = M₁ − Σ G₁ⱼ Fⱼ over j ≠ 1.
    """

    def __init__(self, tensor: PlannedTensor, misfit: Misfit) -> None:
        super().__init__(tensor, misfit)
        self._parts = [DataTerm(each, misfit) for each in (replace(tensor, added=()), *tensor.added)]
        self.views = [view for part in self._parts for view in part.views]
        self._places, start = [], 0
        for part in self._parts:
            own = slice(start, start := start + part.tensor.rank)
            others = np.delete(np.arange(tensor.summed_rank), own)
            self._places += [(part, index, own, others) for index in range(len(part.views))]

    @property
    def parts(self) -> Sequence[DataTerm]:
        return self._parts

    def factors(self, state: State) -> list[np.ndarray]:
        by_mode = zip(*(part.factors(state) for part in self._parts), strict=True)
        return [self._memo.get(("sum", n), own, np.concatenate, own, 1) for n, own in enumerate(by_mode)]

    def normal_equations(self, state: State, index: int) -> tuple[np.ndarray, np.ndarray]:
        part, index, own, others = self._places[index]
        factors, mode = self.factors(state), part.tensor.slots[index].mode
        rhs, gram = self._mode_equations(factors, mode)
        rhs = rhs[:, own] - gram_times(gram[:, own, others], factors[mode][:, others])
        return part._for_slot(rhs, gram[:, own, own], state, index)


def _without_ones(tensor: PlannedTensor, slots: list[int]) -> list[int]:
    """A factor of ones can be left out of a product, if the others reach all its rows."""
    kept = [n for n in slots if not _is_ones(tensor.slots[n].view)]
    whole, reached = (np.broadcast_shapes(*(tensor.slots[n].grid for n in own)) for own in (slots, kept))
    return kept if reached == whole else slots


def _is_ones(view: View) -> bool:
    return (
        view.row_scale is None
        and all(isinstance(p, np.ndarray) and (p == 1).all() for p in view.parts[:1])
        and len(view.parts) == 1
    )


def _through_product(
    rhs: np.ndarray, gram: np.ndarray, partners: np.ndarray, grid: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """M and G of one slot, from those of its entrywise product with `partners`."""
    starts, rank = rhs.shape[:2]
    full = np.broadcast_shapes(grid, partners.shape[2:])
    summed = tuple(axis - 2 for axis in (0, 1) if grid[axis] < full[axis])
    rhs = rhs.reshape(starts, rank, *full) * partners.conj()
    if gram.shape[-1] == 1 and -1 in summed:
        runs = partners.swapaxes(1, 2)
        pairs = np.moveaxis(np.conjugate(runs) @ runs.mT, 1, 3)[..., None]
    else:
        pairs = partners.conj()[:, :, None] * partners[:, None]
    gram = pairs * gram.reshape(starts, rank, rank, *(full if gram.shape[-1] > 1 else (1, 1)))
    if summed:
        rhs, gram = rhs.sum(axis=summed), gram.sum(axis=summed, keepdims=True)
    if gram.shape[-1] > 1:
        gram = np.broadcast_to(gram, (starts, rank, rank, *grid))
    return rhs.reshape(starts, rank, -1), gram.reshape(starts, rank, rank, -1)


class Proximity:
    """The weighted squared distance between a view and either another view or fixed values."""

    def __init__(self, view: View, other: View | np.ndarray, weight: np.ndarray | float) -> None:
        self.other = other
        self.views = [view, other] if isinstance(other, View) else [view]
        self.weight = np.broadcast_to(weight, np.broadcast_shapes(np.shape(weight), (1, view.shape[0], 1)))
        self._gram = diagonal_gram(self.weight)

    def begin_sweep(self, state: State) -> None:
        pass

    def _opposite(self, state: State, index: int) -> np.ndarray:
        side = self.views[0] if index else self.other
        return evaluate(side, state) if isinstance(side, View) else side

    def normal_equations(self, state: State, index: int) -> tuple[np.ndarray, np.ndarray]:
        starts = len(next(iter(state.values())))
        rhs = np.broadcast_to(self.weight * self._opposite(state, index), (starts, *self.views[0].shape))
        return rhs, np.broadcast_to(self._gram, (starts, *self._gram.shape[1:]))

    def cost(self, state: State) -> np.ndarray:
        gap = evaluate(self.views[0], state) - self._opposite(state, 0)
        return inner(gap, self.weight * gap)
