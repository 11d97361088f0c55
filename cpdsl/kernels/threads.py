"""One BLAS thread for small products, and the user's own number for passes over a large tensor.

Threads gain nothing on thousands of tiny products, and on a busy computer waiting for one another makes
them ten times slower. They also split long sums, whose rounding would then depend on their number.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

import numpy  # noqa: F401  # its BLAS must be loaded before it can be found
from threadpoolctl import ThreadpoolController

WORTH_THREADS = 3e6  # cells
_USUAL: ContextVar[int] = ContextVar("usual_threads", default=0)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    token = _USUAL.set(max((library.num_threads for library in _blas().lib_controllers), default=1))
    try:
        with _blas().limit(limits=1) if _USUAL.get() > 1 else nullcontext():
            yield
    finally:
        _USUAL.reset(token)


def threads_for(cells: int) -> AbstractContextManager:
    return _blas().limit(limits=_USUAL.get()) if cells > WORTH_THREADS and _USUAL.get() > 1 else nullcontext()
