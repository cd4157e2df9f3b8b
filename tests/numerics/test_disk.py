import numpy as np
import pytest

from lyamap.numerics.disk import DiskArray

SPANS = (slice(-2, 6), slice(3, 14), slice(-7, 1))  # each wraps, and is longer than its axis


def indices(shape):
    return np.ix_(*(np.arange(s.start, s.stop) % n for s, n in zip(SPANS, shape, strict=False)))


@pytest.mark.parametrize("shape", [(5, 4, 6), (5, 4, 6, 3)])
def test_blocks_wrap_round_the_faces_as_in_memory(tmp_path, shape):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 99, shape).astype(np.float32)
    array = DiskArray.holding(tmp_path / "field", values)
    block = array.read(*SPANS)
    assert np.array_equal(block, values[indices(shape)])
    added = rng.integers(0, 99, block.shape).astype(np.float32)
    array.add(SPANS, added)
    np.add.at(values, indices(shape), added)
    assert np.array_equal(array.read(), values)


def test_a_file_that_was_cut_short_is_not_read_as_numbers(tmp_path):
    array = DiskArray.zeros(tmp_path / "field", (3, 3, 3))
    array.path.write_bytes(bytes(100))
    with pytest.raises(OSError, match="cut short"):
        array.read()
