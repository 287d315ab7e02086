import json

import numpy as np
import pandas
import pyarrow as pa
import pytest
import torch

import torchrec_io as rio
from torchrec_io.converters import tables

pytestmark = pytest.mark.filterwarnings("error")


def saved(name, text):
    def save(values, folder):
        (folder / name).write_text(text(values))
        return folder / name

    return save


FORMS = {
    "array": lambda values, _: {"x": np.array(values)},
    "tensor": lambda values, _: {"x": torch.tensor(values, dtype=torch.float64)},
    "list": lambda values, _: {"x": values},
    "frame": lambda values, _: pandas.DataFrame({"x": values}),
    "frame of arrays": lambda values, _: pandas.DataFrame({"x": [np.array([value]) for value in values]}),
    "arrow": lambda values, _: pa.table({"x": values}),
    "csv": saved("t.csv", lambda values: "x\n" + "\n".join(map(repr, values))),
    "json": saved("t.jsonl", lambda values: "\n".join(json.dumps({"x": value}) for value in values)),
}


@pytest.fixture(params=FORMS)
def convert(request, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_PART_BYTES", 1)  # so the spread is that of all parts

    def converted(values, spec=None):
        table, features = FORMS[request.param](values, tmp_path), spec and {"x": spec}
        paths = rio.convert_table(table, tmp_path / "out", features=features, overwrite=True)
        return rio.RecordDataset(paths, features).column("x").tolist()

    return converted


@pytest.mark.parametrize(
    "values",
    [
        [0.1, -1.7, 0.3],
        [0.1, 0.1],
        [1.0, 0.9999999999999999],
        [0.5, 123456789.12],
        [2.0**24, 0.1, 1e20],
        [2459000.51, 1.0],
    ],
)
def test_float64_is_rounded(convert, values):
    assert convert(values) == np.float32(values).tolist()


@pytest.mark.parametrize(
    "values", [[2459000.51, 2459000.62], [0.0, 2.0**24 + 1], [0.0, 3e12], [48.137154, 48.137201], [0.5, 1e-50]]
)
def test_rounding_that_changes_a_column_is_refused_and_both_specs_work(convert, values):
    with pytest.raises(rio.FeatureError, match=r"(row|line) \d: column 'x' .*Raw\('float64'.*Float\("):
        convert(values)
    assert convert(values, rio.Raw("float64", ())) == values
    assert convert(values, rio.Float()) == np.float32(values).tolist()
