"""`runtime.Tasks` on a Dask cluster. cpdsl only connects to one: it starts none, and opens no port."""

import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from cpdsl import __version__
from cpdsl.errors import mistake
from cpdsl.runtime import InProcess

CONNECT_SECONDS = 10
_SAME_VERSION = f"Install cpdsl {__version__} wherever the scheduler and the workers run."


class Cluster:
    """Runs work through a `distributed.Client`, which stays its owner's to close."""

    def __init__(self, client: Any) -> None:
        if not all(hasattr(client, name) for name in ("submit", "nthreads")):
            message = f"client must be a Dask Client, not {type(client).__name__}."
            raise mistake("bad-client", message, "Write client=distributed.Client(address).")
        self.client = client

    def __reduce__(self) -> tuple[type, tuple]:
        """Work that has reached a worker does its own parts there."""
        return InProcess, ()

    def threads(self) -> int:
        return sum(self.client.nthreads().values())

    def map(self, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        running: deque[Any] = deque()
        with _failures_explained():
            # A task rather than scattered data, so that the scheduler can restore it when a worker dies.
            # It stays packed: threads of one worker must not share its caches.
            shared = self._submit(bytes, _packed(work))
            for number, item in enumerate(items):
                if number % 16 == 0:  # workers come and go
                    window = 2 * self.threads() + 2
                while len(running) >= window:
                    yield running.popleft().result()
                running.append(self._submit(_run, __version__, shared, _packed(item)))
            while running:
                yield running.popleft().result()

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(function, *arguments, pure=False)


def _packed(value: Any) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _run(version: str, work: bytes, item: bytes) -> Any:
    if version != __version__:
        message = f"A worker has cpdsl {__version__}, but this computer has {version}."
        raise mistake("cluster-version", message, "Install the same version on both.")
    return pickle.loads(work)(pickle.loads(item))


@contextmanager
def _failures_explained() -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError

    try:
        yield
    except KilledWorker:
        remedy = "Their logs say why. Usually they need more memory."
        raise mistake("cluster-failed", "Several workers died on the same piece of work.", remedy) from None
    except (CancelledError, ClosedClientError, OSError) as error:
        message = "The connection to the cluster was lost."
        raise mistake(
            "cluster-failed", message, "Start the cluster, and run the same command again."
        ) from error
    except ModuleNotFoundError as error:
        raise mistake("cluster-version", f"A worker lacks the package {error.name}.", _SAME_VERSION) from None


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError:
        message = "A cluster needs Dask, which is not installed."
        raise mistake("not-installed", message, 'Run: pip install "dask[distributed]"') from None
    remedy = "Give the address that `dask scheduler` printed, such as tcp://127.0.0.1:8786."
    if not address.strip():  # Dask would start a cluster of its own
        raise mistake("no-scheduler", "The scheduler's address is empty.", remedy)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise mistake("no-scheduler", f"No scheduler answers at {address} ({error}).", remedy) from None
    with client:
        yield Cluster(client)
