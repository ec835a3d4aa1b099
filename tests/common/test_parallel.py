"""Parallel loops release their threads and restore the BLAS thread limit."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import nbspec
from nbspec.common.parallel import map_parallel, run_parallel
from tests.datasets import make_spec


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


@pytest.fixture
def blas_thread_counts():
    with threadpool_limits(2, "blas"):
        yield get_blas_thread_counts()


def test_blas_limit_is_restored_after_failed_fit(blas_thread_counts):
    labels = np.arange(600_000) // 20  # the class limit is exceeded while batches are merged
    with pytest.raises(nbspec.DataError) as error_info:  # the traceback keeps the fit's frames alive
        make_spec({"x": "gaussian"}).fit({"x": np.zeros(len(labels))}, labels)
    assert get_blas_thread_counts() == blas_thread_counts, error_info.value


def test_map_parallel_releases_resources_when_consumer_fails(blas_thread_counts, monkeypatch):
    monkeypatch.setenv("NBSPEC_NUM_THREADS", "2")
    with pytest.raises(KeyError), map_parallel(abs, range(100)) as results:
        {}[next(results)]
    assert get_blas_thread_counts() == blas_thread_counts
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("nbspec")]


def test_run_parallel_raises_error_of_earliest_item(monkeypatch):
    monkeypatch.setenv("NBSPEC_NUM_THREADS", "3")

    def fail_from_ten(item):
        if item >= 10:
            raise ValueError(item)

    with pytest.raises(ValueError, match=r"^10$"):
        run_parallel(fail_from_ten, range(100))
