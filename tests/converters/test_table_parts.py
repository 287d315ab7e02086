import json
import os

import pandas
import pyarrow as pa
import pytest
from pyarrow import feather, parquet
from support import ID

import torchrec_io as rio


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("data")


def save(path, **columns):
    path, frame = f"data/{path}", pandas.DataFrame(columns)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if path.endswith(".csv"):
        frame.to_csv(path, index=False)
    elif path.endswith(".json"):
        frame.to_json(path, orient="records", lines=True)
    else:
        (parquet.write_table if path.endswith(".parquet") else feather.write_feather)(pa.table(columns), path)
    return path


def converted(table, **options):
    return (
        rio.RecordDataset(rio.convert_table(table, "out", overwrite=True, **options)).to_arrow().read_all().to_pydict()
    )


@pytest.mark.parametrize("kind", ["parquet", "arrow", "csv", "json"])
def test_parts_make_one_table_with_one_type_for_each_column(kind):
    paths = [
        save(f"part-2.{kind}", id=[0, 1], x=[1, 2], t=[None, None]),
        save(f"part-10.{kind}", t=["a"], x=[0.5], id=[2]),
    ]
    for name in ("_SUCCESS", f".part-2.{kind}.crc", "README.md", "dataset_info.json", "state.json", "cache-1f.arrow"):
        with open(f"data/{name}", "w") as file:
            json.dump({"other": 1}, file)
    for table in ("data", "data/*", f"data/**/*.{kind}", paths):
        assert converted(table) == {"id": [0, 1, 2], "x": [1.0, 2.0, 0.5], "t": [None, None, b"a"]}


def test_sparks_folders_are_columns():
    for folder, number in (("year=2020/city=K%C3%B6ln", 0), ("year=2021/city=__HIVE_DEFAULT_PARTITION__", 1)):
        save(f"{folder}/part-0.parquet", id=[number])
    assert converted("data") == {"id": [0, 1], "year": [2020, 2021], "city": ["Köln".encode(), None]}


def test_sparks_csv_parts_have_no_header_and_may_be_empty():
    for number, text in enumerate(["a,b\n", "", "c,d\n"]):
        with open(f"data/part-{number}.csv", "w") as file:
            file.write(text)
    with pytest.raises(rio.RecordError, match=r"part-2\.csv: its columns.*names="):
        converted("data")
    assert converted(["data/*.csv"], names=["x", "y"]) == {"x": [b"a", b"c"], "y": [b"b", b"d"]}
    assert converted(["data", "words"], names=["x"]) == {"x": [b"data", b"words"]}


@pytest.mark.parametrize(
    ("own", "other", "columns", "message"),
    [
        ("train-0.parquet", "test-0.parquet", {"id": [1]}, "different splits"),
        ("train/0.csv", "validation/0.csv", {"id": [1]}, "different splits"),
        ("a.parquet", "b.csv", {"id": [1]}, "is a CSV file"),
        ("a.parquet", "b.parquet", {"other": [1]}, "columns do not match"),
        ("a.parquet", "b.parquet", {"id": ["x"]}, "columns do not match"),
        ("a.json", "b.json", {"id": ["x"]}, r"a number on line 1 of .*a\.json"),
        ("a.parquet", "k=1/b.parquet", {"id": [1]}, "Only some parts"),
        ("a.parquet", "b-00000-of-00002.parquet", {"id": [1]}, "b-00001-of-00002.parquet is missing"),
        ("a.parquet", "_delta_log/0.json", {"id": [1]}, "Delta table"),
    ],
)
def test_what_is_not_one_table_is_refused(own, other, columns, message):
    paths = [save(own, id=[0]), save(other, **columns)]
    with pytest.raises(rio.RecordError, match=message):
        converted("data")
    assert converted(f"data/{own[:-1]}*") == {"id": [0]}
    if "splits" in message:
        assert converted(paths) == {"id": [0, 1]}


def test_a_part_is_named_once_and_must_exist():
    with pytest.raises(rio.RecordError, match="twice"):
        converted([save("a.csv", id=[0]), "data"])
    with pytest.raises(FileNotFoundError, match=r"b\.csv"):
        converted(["data/a.csv", "data/b.csv"])


@pytest.mark.parametrize("write", [parquet.write_table, feather.write_feather])
def test_an_index_that_pandas_saved_as_a_range_is_a_column(write):
    table = pa.Table.from_pandas(pandas.DataFrame({"x": [5, 6]}, pandas.RangeIndex(10, 30, 10, name="id")))
    write(table, "data/a")
    assert table.column_names == ["x"]
    for source in (table, "data/a"):
        assert rio.RecordDataset(rio.convert_table(source, "out", overwrite=True), ID).column("id").tolist() == [10, 20]
    with pytest.raises(rio.FeatureError, match="lost its index"):
        converted(table.slice(1).to_reader())
