import tracemalloc

import numpy as np
import pytest
from scipy.spatial import KDTree
from threadpoolctl import threadpool_info, threadpool_limits

from dntest.methods.neighbors import BLOCK_QUERIES, NeighborIndex, parallel_map
from dntest.methods.prioritizers.surprise import _nearest


@pytest.mark.parametrize("threads", [1, 3])
def test_searches_keep_their_order_on_any_number_of_threads(threads):
    random = np.random.default_rng(0)
    counts = (3 * BLOCK_QUERIES + 5, 0, BLOCK_QUERIES, 1)
    pairs = [(random.random((300, 6)), random.random((count, 6))) for count in counts]
    with threadpool_limits(threads, user_api="blas"):
        found = parallel_map([(NeighborIndex(points).nearest, queries) for points, queries in pairs])
    for nearest, (points, queries) in zip(found, pairs, strict=True):
        assert np.array_equal(nearest, points[KDTree(points).query(queries)[1]])


def test_a_failed_search_gives_blas_its_threads_back():
    with threadpool_limits(2, user_api="blas"):
        before = threadpool_info()
        with pytest.raises(IndexError):
            parallel_map([(lambda block: block[BLOCK_QUERIES], np.zeros((2 * BLOCK_QUERIES, 2)))])
        assert threadpool_info() == before


def test_many_banks_hold_no_copy_of_the_queries_each():
    random = np.random.default_rng(0)
    queries = random.random((256, 256))
    banks = [(NeighborIndex(random.random((5, 256))), np.ones(256, dtype=bool)) for _ in range(200)]
    with threadpool_limits(2, user_api="blas"):
        tracemalloc.start()
        _nearest(queries, banks)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20 * queries.nbytes
