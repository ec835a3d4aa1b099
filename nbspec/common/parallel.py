"""Thread-parallel loops with ordered results and bounded memory."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from itertools import chain, islice
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_VARIABLES = ("NBSPEC_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class _BlasController(Protocol):
    num_threads: int

    def set_num_threads(self, num_threads: int) -> None: ...


class _BlasLimiter:
    """A reference-counted, process-wide limit of one BLAS thread.

    BLAS threads would compete with the workers, and their count changes the rounding of sums.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._original_thread_counts: list[int] = []

    @contextmanager
    def limit_threads(self) -> Iterator[int]:
        """Limit BLAS to one thread inside the block. Yield its original thread count, which caps workers."""
        with self._lock:
            if not self._reference_count:
                self._original_thread_counts = [library.num_threads for library in _find_blas_libraries()]
                for library in _find_blas_libraries():
                    library.set_num_threads(1)
            self._reference_count += 1
        try:
            yield min(self._original_thread_counts, default=os.cpu_count() or 1)
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    for library, count in zip(
                        _find_blas_libraries(), self._original_thread_counts, strict=True
                    ):
                        library.set_num_threads(count)


@cache
def _find_blas_libraries() -> list[_BlasController]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


limit_blas_threads = _BlasLimiter().limit_threads


def _get_worker_count(default: int) -> int:
    """Return NBSPEC_NUM_THREADS if set; the other variables can only lower `default`."""
    for name in _THREAD_VARIABLES:
        if os.environ.get(name, "").isdecimal():
            requested = max(1, int(os.environ[name]))
            return requested if name == _THREAD_VARIABLES[0] else min(requested, default)
    return default


def run_parallel(function: Callable[[Item], None], items: Sequence[Item], use_threads: bool = True) -> None:
    """Call `function` on each of many small items. If calls fail, raise the error of the earliest item.

    Workers pull from a shared iterator, which costs less than submitting each item to a pool.
    """
    pending = enumerate(items)
    errors: dict[int, BaseException] = {}

    def process_items() -> None:
        for index, item in pending:
            try:
                function(item)
            except BaseException as error:
                errors[index] = error
            if errors:
                return

    with limit_blas_threads() as blas_thread_count:
        worker_count = min(_get_worker_count(blas_thread_count), len(items) // 2) if use_threads else 1
        workers = [threading.Thread(target=process_items) for _ in range(worker_count - 1)]
        for worker in workers:
            worker.start()
        process_items()
        for worker in workers:
            worker.join()
    if errors:
        raise errors[min(errors)]


@contextmanager
def map_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], read_ahead: bool = True
) -> Iterator[Iterator[Result]]:
    """Yield an iterator of `function(item)`, computed on a thread pool, in the order of `items`.

    At most two items per worker are read ahead. On exit from the block, with or without an exception,
    pending calls are cancelled, the workers are joined and the BLAS thread limit is restored.
    Without `read_ahead`, calls run on this thread, and each result is yielded before the next item is read.
    """
    with (
        limit_blas_threads() as blas_thread_count,
        closing(_iter_results(function, iter(items), _get_worker_count(blas_thread_count))) as results,
    ):
        yield results if read_ahead else map(function, items)


def _iter_results(
    function: Callable[[Item], Result], items: Iterator[Item], worker_count: int
) -> Generator[Result, None, None]:
    first_items = deque(islice(items, 2))
    is_serial = len(first_items) < 2 or worker_count == 1
    items = chain((first_items.popleft() for _ in range(len(first_items))), items)  # frees them once used
    if is_serial:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(worker_count, "nbspec")
    futures: deque[Future[Result]] = deque()
    try:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > 2 * worker_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
