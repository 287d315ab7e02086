import numpy as np
import pytest

from torchrec_io._util.arrays import offsets_of
from torchrec_io.features.columns import Columns, Dense, Jagged, Objects, concat


def random_columns(rng, size, width):
    lengths = rng.integers(0, 4, size)
    by_path = {
        ("dense",): Dense(rng.random((size, width))),
        ("nested", "jagged"): Jagged(rng.random((lengths.sum(), 2)), offsets_of(lengths)),
        ("objects",): Objects(list(map(str, rng.random(size)))),
    }
    return Columns(by_path, size)


def rows_of(columns):
    return [columns.row(row) for row in range(columns.size)]


@pytest.mark.parametrize("seed", range(30))
def test_take_and_concat_keep_every_row(seed):
    rng = np.random.default_rng(seed)
    parts = [random_columns(rng, rng.integers(0, 6), rng.choice([2, 2, 3])) for _ in range(rng.integers(1, 4))]
    if seed % 5 == 0:
        del parts[0].by_path["objects",]
    rows = [row for part in parts for row in rows_of(part)]
    whole, order = concat(parts), rng.permutation(len(rows))
    np.testing.assert_equal(rows_of(whole), rows)
    np.testing.assert_equal(rows_of(whole.take(order)), [rows[row] for row in order])
    np.testing.assert_equal(rows_of(whole.take(slice(len(rows) // 2, len(rows)))), rows[len(rows) // 2 :])
    places = np.split(order, np.cumsum([part.size for part in parts])[:-1])
    np.testing.assert_equal(rows_of(concat(parts, places).take(order)), rows)
