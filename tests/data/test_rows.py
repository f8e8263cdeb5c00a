import numpy as np
import pytest

from likeliest._data.rows import Rows, subsamples

UNITS = np.array([0, 1, 0, 2, 1, 2, 2, 3])


def test_blocks_hold_whole_pieces_in_their_order():
    blocks = list(Rows({"x": np.arange(8.0)}, 8, units=UNITS).blocks(4))
    assert [block.tolist() for block in blocks] == [[0, 2, 1, 4], [3, 5, 6, 7]]
    assert list(Rows({"x": np.arange(5.0)}, 5).blocks(4)) == [slice(0, 4), slice(4, 5)]


def test_leaving_rows_out_keeps_their_units_and_weights_in_step():
    x = np.array([0, np.nan, 2, 3, np.nan, 5, 6, 7])
    rows = Rows({"x": x}, 8, "Sample", True, units=UNITS, weights=np.array([10, 11, 12, 13])).checked()
    assert (rows.size, rows.units.tolist(), rows.weights.tolist()) == (6, [0, 0, 1, 1, 1, 2], [10, 12, 13])


def test_pieces_are_resampled_by_weight():
    rows = Rows({"x": np.arange(8.0)}, 8, units=UNITS, weights=np.array([1, 0, 1, 2]))
    counts = np.bincount(rows.resampled_pieces((40_000,), np.random.default_rng(0)))
    np.testing.assert_allclose(counts / 40_000, [0.25, 0, 0.25, 0.5], atol=0.01)


@pytest.mark.parametrize(
    ("x", "omits", "message"),
    [
        ([1, np.inf], True, "infinite value in row 1"),
        ([1, np.nan], False, "missing value in row 1.*nan_policy"),
        ([1, np.nan], None, r"missing value in row 1. Remove it\.$"),
        ([np.nan, np.nan], True, "only missing values"),
    ],
)
def test_the_check_names_the_sample_and_the_row(x, omits, message):
    with pytest.raises(ValueError, match=f"Sample 'a' has .*{message}"):
        Rows({"x": np.array(x)}, 2, "Sample 'a'", omits).checked()


def test_subsamples_have_no_repeats_and_use_the_rows_evenly():
    chosen = subsamples(12, 4, 9, np.random.default_rng(0))
    assert all(len(set(rows)) == 4 for rows in chosen.tolist())
    assert np.bincount(chosen.ravel()).tolist() == [3] * 12
