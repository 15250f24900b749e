import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from downslope.runtime.threads import fold, run_all, single_threaded_blas


def test_results_merge_in_order_whichever_ends_first():
    def slow_early(item):
        time.sleep((8 - item) / 500)
        return str(item)

    assert fold(slow_early, range(8), str.__add__, "", threads=4) == "01234567"


def test_calls_nest():
    assert run_all(lambda n: sum(run_all(abs, range(n), 3)), range(6), 3) == [0, 0, 1, 3, 6, 10]


def test_the_first_items_error_is_raised_and_later_work_stops():
    begun = []

    def failing(item):
        begun.append(item)
        time.sleep(0.02 if item == 0 else 0)
        raise KeyError(item)

    with pytest.raises(KeyError, match="0"):
        run_all(failing, range(100), 2)
    assert len(begun) <= 2


def test_any_thread_can_limit_blas_after_another_has():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def limited():
        with single_threaded_blas():
            return blas_threads()

    assert limited() == {1}
    before = blas_threads()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {1}
    assert blas_threads() == before
