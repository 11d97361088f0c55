"""Limits on what a small file may unpack to, and the one place where a library's failure is worded."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cpdsl.data.readers.context import Context
from cpdsl.errors import CpdslError, mistake
from cpdsl.runtime import available_memory
from cpdsl.windows import reason
from cpdsl.wording import sized

MOST_UNPACKED_BYTES = 2**30
MOST_UNPACKED_RATIO = 50  # past MOST_UNPACKED_BYTES
MOST_TABLE_BYTES = 2**28
MOST_TABLE_CELLS = 20_000_000
MOST_FILES = 100_000
MOST_CELLS_PER_VALUE = 100  # how sparse a long table may be
MOST_MODES = 32
ALWAYS_FITS = 2**23  # bytes for which the free memory is not worth looking up

_USE_ARRAY_FILE = "Store the numbers as .npy, HDF5, netCDF or Zarr, which are read piece by piece."


def too_large(what: str, remedy: str = _USE_ARRAY_FILE) -> CpdslError:
    return mistake("data-too-large", what, remedy)


def check_inflation(name: str, size: int, packed: int = 0) -> None:
    if size > max(MOST_UNPACKED_BYTES, MOST_UNPACKED_RATIO * packed):
        message = f"{name} unpacks to {size / 2**30:.3g} GB, over {MOST_UNPACKED_RATIO} times its own size."
        raise too_large(message, "Past 1 GB that is refused. If the file is sound, save it uncompressed.")


def check_archive(name: str, archive: zipfile.ZipFile, packed: int) -> None:
    check_inflation(name, sum(member.file_size for member in archive.infolist()), packed)


def check_unpacked(name: str, size: int, most: int = MOST_TABLE_BYTES) -> None:
    if size > most:
        raise too_large(f"{name} holds more than the limit of {most // 2**20} MB for a file of its kind.")


def check_table(name: str, cells: int) -> None:
    if cells > MOST_TABLE_CELLS:
        raise too_large(f"{name} spans more than the {MOST_TABLE_CELLS:,} cells that a table may have.")


def fits(shape: Sequence[int], context: Context, share: float) -> bool:
    """Whether an array of float64 takes no more than this share of the memory."""
    size = 8 * math.prod(shape)
    return (context.memory is None and size <= ALWAYS_FITS) or size <= share * available_memory(
        context.memory
    )


def check_fits(name: str, shape: Sequence[int], context: Context) -> None:
    if 8 * math.prod(shape) > ALWAYS_FITS and not fits(shape, context, 0.5):
        need = 16 * math.prod(shape) / 2**30
        raise too_large(f"{name} is {sized(shape)}: reading it needs {need:.3g} GB, more than is free.")


@contextmanager
def reading(name: str, kind: str) -> Iterator[None]:
    """Around a library that parses a file: each fails on a damaged one in many ways of its own."""
    try:
        yield
    except (CpdslError, KeyboardInterrupt, SystemExit):
        raise
    except ImportError as error:
        message = f"Reading {name} needs the library {error.name or error}, which is absent or does not load."
        raise mistake(
            "missing-library", message, "Install cpdsl again: pip install --upgrade cpdsl."
        ) from error
    except MemoryError as error:
        raise too_large(f"{name} is damaged, or too large for the free memory.") from error
    except PermissionError as error:
        remedy = "Close it in any other program, and check that you may read it."
        raise mistake("unreadable-file", f"{name} cannot be opened.", remedy) from error
    except FileNotFoundError as error:
        raise mistake("unreadable-file", f"Cannot read {name}: {reason(error)}.") from error
    except BaseException as error:  # a panic in the workbook library is no Exception
        said = " ".join(str(error).split())[:120] or type(error).__name__
        remedy = "It may be cut short, damaged or of another format. Export or copy it again."
        raise mistake("unreadable-file", f"{name} cannot be read as {kind} ({said}).", remedy) from error
