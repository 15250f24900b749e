import gzip

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from downslope.data.reading import is_libsvm, read_libsvm
from downslope.runtime.errors import DownslopeError


def whole(path, **settings):
    labels, blocks = zip(*read_libsvm([path], **settings), strict=True)
    for block in blocks:
        block.resize(block.shape[0], max(other.shape[1] for other in blocks))
    return np.concatenate(labels), sparse.vstack(blocks)


@pytest.mark.parametrize("batch_bytes", [64, 1 << 20])
def test_it_reads_what_scikit_learn_does(tmp_path, rng, batch_bytes):
    path = str(tmp_path / "rows")
    X = sparse.random_array((80, 30), density=0.05, rng=rng)
    dump_svmlight_file(X.toarray(), rng.normal(size=80), path, comment="a: b", query_id=np.arange(80))
    rows, labels = load_svmlight_file(path, zero_based=True)
    read_labels, read_rows = whole(path, batch_bytes=batch_bytes)
    assert is_libsvm(path)
    np.testing.assert_array_equal(read_labels, labels)
    np.testing.assert_array_equal(read_rows.toarray(), rows.toarray())


def test_loose_spacing_empty_rows_and_unsorted_indices(saved):
    path = saved(gzip.compress(b"+1 3:1  1:.5 \r\n\n-1\n 2\t2:1e3 # note\n0"), "rows")
    labels, rows = whole(path)
    assert is_libsvm(path)
    assert labels.tolist() == [1, -1, 2, 0]
    assert rows.toarray().tolist() == [[0, 0.5, 0, 1], [0] * 4, [0, 0, 1000, 0], [0] * 4]


BAD_LABELS = ["1:2 3:4", "a 1:2", "1,2 1:2", "1: 2:3"]
BAD_PAIRS = ["2", "2:", ":2", ":0 1", "1:2:3", "-1:2", "1.5:2", "1:nan", "2:1 2:1", "9999999999:1"]


@pytest.mark.parametrize("line", BAD_LABELS + [f"1 {pair}" for pair in BAD_PAIRS])
def test_a_bad_line_is_named(saved, line):
    with pytest.raises(DownslopeError, match="rows, line 31: "):
        whole(saved("1 1:1\n" * 30 + line + "\n1 1:1\n", "rows"), batch_bytes=50)


@pytest.mark.parametrize(
    "content", ["a,b\n1,2\n", "1 2\n3 4\n", "1\n2\n", "2024-01-31 10:30\n", "1,10:30\n", ""]
)
def test_tables_are_not_taken_for_it(saved, content):
    assert not is_libsvm(saved(content))


def test_a_real_file_with_empty_rows(shared_data):
    _, rows = whole(shared_data / "libsvm" / "w8a.gz")
    assert (rows.shape, (np.diff(rows.indptr) == 0).sum()) == ((49749, 301), 4203)
