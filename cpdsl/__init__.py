"""A declarative language for constrained CP (PARAFAC) tensor decomposition."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cpdsl.errors import CpdslError

if TYPE_CHECKING:
    from cpdsl.api import Model, Result, compare, load, open_result, parse, verify

__version__ = "0.4.0"
__all__ = ["CpdslError", "Model", "Result", "compare", "load", "open_result", "parse", "verify"]


def __getattr__(name: str) -> Any:
    """The interface is imported on first use, so that `cpdsl --help` need not wait for NumPy."""
    if name in __all__:
        return getattr(import_module("cpdsl.api"), name)
    raise AttributeError(f"module 'cpdsl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
