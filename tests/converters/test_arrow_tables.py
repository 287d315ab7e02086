import datetime
import decimal
import gzip
import json
import os
import sys

import numpy as np
import pandas
import pyarrow as pa
import pytest
from pyarrow import parquet

import torchrec_io as rio
from torchrec_io.converters import tables

TABLE = pa.table({"id": [1, None, 3], "text": ["é", "", None], "tags": [[3], [], [4, 5]]})
ROWS = [
    {"id": [1], "tags": [3], "text": ["é".encode()]},
    {"id": [], "tags": [], "text": [b""]},
    {"id": [3], "tags": [4, 5], "text": []},
]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in TABLE.to_pylist())
NOON = datetime.datetime(1970, 1, 1, 12)


def plain(value):
    return list(map(plain, value)) if isinstance(value, list) else getattr(value, "tolist", lambda: value)()


def converted(table, tmp_path, **options):
    if isinstance(table, str | bytes):
        (tmp_path / "t.jsonl").write_bytes(table.encode() if isinstance(table, str) else table)
        table = tmp_path / "t.jsonl"
    dataset = rio.RecordDataset(rio.convert_table(table, tmp_path / "out", **options), options.get("features"))
    return [{name: plain(value) for name, value in sample.items()} for sample in dataset]


def save_ipc(new):
    def save(table, path):
        with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
            writer.write_table(table, max_chunksize=2)

    return save


SAVERS = {
    "parquet": lambda table, path: parquet.write_table(table, path, row_group_size=2),
    "feather": save_ipc(pa.ipc.new_file),
    "stream": save_ipc(pa.ipc.new_stream),
    "json": lambda _, path: path.write_text(JSON_LINES),
    "windows json": lambda _, path: path.write_bytes(JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-16")),
    "gzip json": lambda _, path: path.write_bytes(gzip.compress(JSON_LINES.encode())),
    "zstd json": lambda _, path: path.write_bytes(pa.compress(JSON_LINES.encode(), "zstd", asbytes=True)),
}


@pytest.mark.parametrize("kind", SAVERS)
def test_files_are_told_by_their_bytes_and_refused_when_cut(tmp_path, kind):
    path = tmp_path / "table"
    SAVERS[kind](TABLE, path)
    assert converted(path, tmp_path) == ROWS
    path.write_bytes(path.read_bytes()[:-21])
    with pytest.raises(rio.RecordError, match=r"table.*(cut short|not JSON)"):
        rio.convert_table(path, tmp_path / "cut")


def test_a_reader_is_written_as_it_is_read(tmp_path):
    def batches():
        yield from TABLE.to_batches(1)
        assert os.listdir(tmp_path)

    assert converted(pa.RecordBatchReader.from_batches(TABLE.schema, batches()), tmp_path) == ROWS


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([True, None]), {"c": [[1], []]}),
        (pa.nulls(2), {"c": [[], []]}),
        (pa.array([2**63 - 1, None], pa.uint64()), {"c": [[2**63 - 1], []]}),
        (pa.array([0.5, None, np.inf]), {"c": [[0.5], [], [np.inf]]}),
        (pa.array(np.array([0.5], np.float16)), {"c": [[0.5]]}),
        (pa.array(["b", None, "b"]).dictionary_encode(), {"c": [[b"b"], [], [b"b"]]}),
        (pa.array(["a", None], pa.string_view()), {"c": [[b"a"], []]}),
        (pa.array([["a"], None, ["b"]], pa.list_(pa.string_view())), {"c": [[b"a"], [], [b"b"]]}),
        (pa.array([b"a\0"], pa.binary(2)), {"c": [[b"a\0"]]}),
        (pa.array([["a"], None], pa.large_list(pa.large_string())), {"c": [[b"a"], []]}),
        (pa.array([[1, 2], None, [3, 4]], pa.list_(pa.int8(), 2)), {"c": [[1, 2], [], [3, 4]]}),
        (pa.array([[[1, 2], [3, 4]], []], pa.list_(pa.list_(pa.int8(), 2))), {"c": [[1, 2, 3, 4], []]}),
        (pa.array([[[1], [], [2, 3]], []]), {"c": [[[1], [], [2, 3]], []]}),
        (pa.array([[["a", "b"], ["c"]]]), {"c": [[[b"a", b"b"], [b"c"]]]}),
        (pa.array([{"a": 1, "b": {"d": "x"}}, None]), {"c/a": [[1], []], "c/b/d": [[b"x"], []]}),
        (pa.array([[{"a": 1}, {"a": 2}], []]), {"c/a": [[1, 2], []]}),
        (pa.array([[("k", 7)]], pa.map_(pa.string(), pa.int8())), {"c/key": [[b"k"]], "c/value": [[7]]}),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(1, 2, 2)), {"c": [[0, 1, 2, 3]]}),
    ],
    ids=lambda value: str(getattr(value, "type", ""))[:30],
)
def test_arrow_types_keep_their_values(tmp_path, column, expected):
    sliced = pa.concat_arrays([column, column])[len(column) :]
    rows = converted(pa.table({"c": sliced}), tmp_path)
    assert {name: [row[name] for row in rows] for name in rows[0]} == expected


@pytest.mark.parametrize(
    ("column", "message", "fix", "last"),
    [
        (pa.array([1, 2**64 - 1], pa.uint64()), "row 1: .*no int64", rio.Int64(dtype="uint64"), 2**64 - 1),
        (pa.array([1, 2**64 - 1], pa.uint64()), "'text'", "text", [b"18446744073709551615"]),
        (pa.array([1, 2.0**24 + 1]), "row 1: .*Raw", rio.Raw("float64", ()), 2**24 + 1),
        (pa.array([[1], [2, 2.0**24 + 1]]), "row 1: .*Raw", rio.Raw("float64", (None,)), [2, 2**24 + 1]),
        (pa.array([[1], [2, 2.0**24 + 1]]), r"Float\(\(None,\)\)", rio.Float((None,)), [2, 2**24]),
        (pa.array([1700000001.5]), "'float' to round", "float", [1700000000.0]),
        (pa.array([NOON], pa.timestamp("ms")), r"timestamp\[ms\].*'int'", "int", [43_200_000]),
        (pa.array([NOON.date()]), "date32.*'text'", "text", [b"1970-01-01"]),
        (pa.array([decimal.Decimal("1.10")]), "decimal.*'text'", "text", [b"1.10"]),
        (pa.array([decimal.Decimal("1.50")]), "decimal.*'float'", "float", [1.5]),
        (pa.array([[[[1]], [[2]]]]), "3 deep.*TensorProto", rio.TensorProto(), [[[1]], [[2]]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_value_that_would_change_names_its_column_and_a_fix_that_works(tmp_path, column, message, fix, last):
    with pytest.raises(rio.FeatureError, match=message) as caught:
        converted(pa.table({"c": column}), tmp_path)
    assert "column 'c'" in str(caught.value)
    assert not os.listdir(tmp_path)
    options = {"types" if isinstance(fix, str) else "features": {"c": fix}}
    assert converted(pa.table({"c": column}), tmp_path, **options)[-1] == {"c": last}


def test_json_types_come_from_all_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_PART_BYTES", 1)
    text = '{"n": 1, "l": [], "day": "2021-03-04"}\n{"n": 0.5, "l": [1, 2.5], "late": {"id": 9007199254740993}}\n'
    assert converted(text, tmp_path) == [
        {"day": [b"2021-03-04"], "l": [], "late/id": [], "n": [1.0]},
        {"day": [], "l": [1.0, 2.5], "late/id": [9007199254740993], "n": [0.5]},
    ]
    assert rio.RecordDataset(tmp_path / "out", {"n": rio.Float()}).column("n").tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ('["x"]', "holds text, and a number on line 1"),
        ("[true]", "holds true or false"),
        ("7", "holds a number, and a list on line 1"),
        ("[1, null]", "has a null inside a list"),
        (f"[1, {2**64}]", "holds a number that is no int64"),
        (f"[0.5, {2**53 + 1}]", "holds a number that no float can"),
        ("[1700000001.0]", "holds 1700000001.0"),
    ],
)
def test_a_json_value_that_does_not_fit_names_its_line_and_converts_as_text(tmp_path, value, message):
    text = f'{{"c": [1]}}\n\n{{"c": {value}}}\n'
    with pytest.raises((rio.RecordError, rio.FeatureError), match=rf"t\.jsonl, line 3: column 'c' {message}.*'text'"):
        converted(text, tmp_path)
    assert converted(text, tmp_path, types={"c": "text"}) == [{"c": [b"[1]"]}, {"c": [value.encode()]}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"a": 1}]', "line 1: this is no JSON object.*jq"),
        ('{"a": 1}\n{"a": 1,}', "line 2: this is not JSON"),
        ('{"a": 1, "a": 2}', "line 1: .*'a' twice"),
        ('{"a": "x"}\n{"a": "\\ud800"}', "line 2: .*surrogate"),
        ('{"a/b": 1, "a": {"b": 2}}', "both be stored as 'a/b'"),
        ('{"a": [Infinity]}\n{"a": [NaN, 1e999]}', "line 2: column 'a' holds a number too large"),
        ("\n", "empty"),
    ],
)
def test_bad_json_lines(tmp_path, text, message):
    with pytest.raises((rio.RecordError, rio.FeatureError), match=message):
        converted(text, tmp_path)


@pytest.mark.parametrize("table", [TABLE, JSON_LINES, pandas.DataFrame({"a": [1]}), {"a": [1]}], ids=type)
@pytest.mark.parametrize("option", [{"names": ["a"]}, {"missing": ["?"]}, {"delimiter": ";"}, {"types": {"z": "int"}}])
def test_an_argument_that_does_not_apply_is_refused(tmp_path, table, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        converted(table, tmp_path, **option)


def test_without_pyarrow_csv_converts_and_the_rest_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    (tmp_path / "t.csv").write_text("a\n1\n")
    assert converted(tmp_path / "t.csv", tmp_path) == [{"a": [1]}]
    with pytest.raises(ImportError, match=r"extra .arrow.: pip install pyarrow"):
        converted(JSON_LINES, tmp_path)
    with pytest.raises(ImportError, match=r"extra .arrow.: pip install pyarrow"):
        rio.RecordDataset(tmp_path / "out").to_arrow()
