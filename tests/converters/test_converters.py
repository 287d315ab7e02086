import bz2
import csv
import gzip
import os

import numpy as np
import pandas
import pytest
import torch
from support import ID, KINDS, encode_image, flip, id_frames, ids, write
from torchvision import tv_tensors

import torchrec_io as rio

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
TABLE = 'age,city,pay,zip\n31,"Köln, Nord",1.5,01234\n,Oslo,NA,50667\n45,,2250,90210\n'
ROWS = [
    {"age": [31], "city": ["Köln, Nord".encode()], "pay": [1.5], "zip": [b"01234"]},
    {"age": [], "city": [b"Oslo"], "pay": [], "zip": [b"50667"]},
    {"age": [45], "city": [], "pay": [2250.0], "zip": [b"90210"]},
]


def rows_of(paths):
    return [
        {name: value if isinstance(value, list) else value.tolist() for name, value in sample.items()}
        for sample in rio.RecordDataset(paths)
    ]


def convert_text(tmp_path, content, **options):
    (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return rows_of(rio.convert_table(tmp_path / "table.csv", tmp_path / "out", **options))


def with_delimiter(delimiter):
    return TABLE.replace(",", delimiter).replace(f"{delimiter} Nord", ", Nord")


SAVED_FORMS = {
    "clean": (TABLE, {}),
    "windows": (TABLE.replace("\n", "\r\n").encode("utf-8-sig"), {}),
    "old mac": (TABLE.replace("\n", "\r"), {}),
    "unicode text": (with_delimiter("\t").encode("utf-16"), {}),
    "semicolons": ("sep=;\n" + with_delimiter(";"), {}),
    "decimal commas": (with_delimiter(";").replace("1.5", "1,5"), {"decimal": ","}),
    "spaces": (with_delimiter(", "), {}),
    "title and blank rows": ("Report,,,\n\n" + TABLE.replace("\n", "\n,,,\n\n"), {}),
    "trailing delimiters": (TABLE.replace("\n", ",,\n"), {}),
    "cp1252": (TABLE.encode("cp1252"), {"encoding": "cp1252"}),
    "gzip": (gzip.compress(TABLE.encode()), {}),
    "bzip2": (bz2.compress(TABLE.encode()), {}),
    "utf-16 with no mark": (TABLE.encode("utf-16-be"), {}),
    "utf-32": (TABLE.encode("utf-32"), {}),
    "a mark before a quote": (TABLE.replace("age", '"age"').encode("utf-8-sig"), {"encoding": "utf-8"}),
    "padded numbers in quotes": (TABLE.replace("31", '" 31 "').replace("Oslo", "Oslo  "), {}),
    "names that the header has": (TABLE, {"names": list(ROWS[0])}),
    "no header": (TABLE.partition("\n")[2], {"names": list(ROWS[0])}),
    "other markers": (TABLE.replace("45,,", "45,?,"), {"missing": ["?"]}),
}


@pytest.mark.filterwarnings("ignore:.*below the title", "ignore:.*empty rows")
@pytest.mark.parametrize("form", SAVED_FORMS)
def test_tables_as_people_save_them(tmp_path, form):
    content, options = SAVED_FORMS[form]
    assert convert_text(tmp_path, content, **options) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.encode("cp1252"), "line 2: this is not utf-8.*encoding="),
        (with_delimiter(";").replace("1.5", "1,5"), "line 2: column 'pay' holds '1,5'.*decimal="),
        (with_delimiter(";").replace("1.5", "1.500"), "line 2: .*decimals or thousands"),
        (TABLE.replace("2250", '"$2,250"'), "line 4: .*no plain number"),
        (TABLE + "old,Rome,1,1\n", "line 5: column 'age' holds 'old'"),
        (TABLE + "1,2\n", "line 5: it has 2 cells"),
        (TABLE + '1,"open,1,1\n', "line 5: a quotation mark"),
        (TABLE + TABLE, "line 5: it repeats"),
        (TABLE + "Total,,1,\n", "line 5: .*totals"),
        (TABLE + f"{2**63},a,1,1\n", "line 5: .*no int64"),
        (TABLE + "1,a,1700000001,1\n", "line 5: .*float32 cannot hold"),
        (TABLE.partition("\n")[2], "line 1: .*names="),
        ("Ada,1990\nBob,1985\n", "line 1: .*names="),
        ("Ada,1990\nBob,unknown\n", "line 1: .*names="),
        (",a\n0,x\n", "line 2: column 1 has a value and no name"),
        (gzip.compress(TABLE.encode(), mtime=0)[:-9], "cut short"),
        ("a,a\n1,2\n", "two columns are called 'a'"),
        (b"PK\x03\x04", "Excel"),
        ("", "empty"),
    ],
    ids=lambda value: repr(value)[-20:],
)
def test_a_doubtful_table_names_line_and_cause(tmp_path, content, message):
    with pytest.raises(rio.RecordError, match=rf"table\.csv.*{message}"):
        convert_text(tmp_path, content)
    assert os.listdir(tmp_path) == ["table.csv"]


@pytest.mark.parametrize(
    ("cell", "remedy", "value"),
    [
        ("old", {"types": {"a": "text"}}, [b"old"]),
        ("old", {"missing": ["old"]}, []),
        ("1,5", {"decimal": ","}, [1.5]),
        ("1.500", {"decimal": "."}, [1.5]),
        ("1.500", {"decimal": ","}, [1500]),
        (str(2**63), {"types": {"a": "text"}}, [b"9223372036854775808"]),
        ("16777217.0", {"types": {"a": "float"}}, [2**24]),
    ],
)
def test_the_argument_that_a_csv_error_names_works(tmp_path, cell, remedy, value):
    text = f"a;b\n1;x\n2;x\n{cell};x\n"
    with pytest.raises(rio.RecordError, match=f"line 4: .*{next(iter(remedy))}="):
        convert_text(tmp_path, text)
    assert convert_text(tmp_path, text, **remedy)[-1]["a"] == value


def test_empty_rows_among_the_data_are_reported_or_kept(tmp_path):
    with pytest.warns(UserWarning, match="left out 1 empty row, the first on line 3.*missing="):
        assert len(convert_text(tmp_path, "a,b\n1,2\n,\n\n3,4\n,\n")) == 2
    kept = convert_text(tmp_path, "a,b\n1,2\n,\n\n3,4\n", missing=[""], overwrite=True)
    assert [row["a"] for row in kept] == [[1], [], [3]]
    for empty in ("", '""'):
        with pytest.warns(UserWarning, match="line 3"):
            convert_text(tmp_path, f"a\n1\n{empty}\n3\n", overwrite=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("content", "row"),
    [
        ('a,b,c,d\n" x ""y"" ",  x "y" , " ","x\r\ny "\n,,,\n', [b' x "y" ', b'x "y"', b" ", b"x\r\ny "]),
        (
            "a;b;c;d\n04.03.2021;4.3.21;4. 3. 2021;2021.03.04\n",
            [b"04.03.2021", b"4.3.21", b"4. 3. 2021", b"2021.03.04"],
        ),
        ("2019,2020,country\n1.5,2000,Peru\n", [1.5, 2000, b"Peru"]),
    ],
    ids=["spaces in quotes", "dates", "years"],
)
def test_what_spreadsheets_save_keeps_its_values(tmp_path, content, row):
    [found] = convert_text(tmp_path, content)
    assert [value for [value] in found.values()] == row


def test_criteo_style_columns(tmp_path):
    options = {"names": ["label", "I1", "C1"], "types": {"I1": "float", "C1": "hex"}}
    assert convert_text(tmp_path, "0\t5\t68fd1e64\n1\t\t00000010\n", **options) == [
        {"label": [0], "I1": [5.0], "C1": [0x68FD1E64]},
        {"label": [1], "I1": [], "C1": [16]},
    ]


def test_frames_arrays_iterators_and_datasets(tmp_path):
    frame = pandas.DataFrame(
        {"n": pandas.array([1, None], "Int64"), "f": [0.5, np.nan], "s": pandas.Categorical(["a", None])}
    )
    assert rows_of(rio.convert_table(frame, tmp_path / "frame")) == [
        {"n": [1], "f": [0.5], "s": [b"a"]},
        {"n": [], "f": [], "s": []},
    ]
    expected, matrix = [{"a": [0], "b": [1]}, {"a": [2], "b": [3]}], np.arange(4).reshape(2, 2)
    dataset = torch.utils.data.TensorDataset(*torch.from_numpy(matrix).T)
    assert rows_of(rio.convert_table(matrix, tmp_path / "array", names=["a", "b"])) == expected
    assert rows_of(rio.convert_samples(dataset, tmp_path / "dataset", names=["a", "b"], num_threads=2)) == expected
    assert rows_of(rio.convert_samples(iter(expected), tmp_path / "iterator")) == expected


@pytest.mark.parametrize("delimiter", "\t|,;")
def test_stray_quotation_marks_do_not_merge_rows(tmp_path, delimiter):
    text = 'id,text\n1,"It starts\n2,dull\n3,and ends"\n4,fine\n'.replace(",", delimiter)
    with pytest.raises(rio.RecordError, match=r"line 2: .*lines 2 to 4.*quoted=False.*quoted=True"):
        convert_text(tmp_path, text)
    plain = convert_text(tmp_path, text, quoted=False)
    assert [row["text"] for row in plain] == [[b'"It starts'], [b"dull"], [b'and ends"'], [b"fine"]]
    assert [row["id"] for row in convert_text(tmp_path, text, quoted=True, overwrite=True)] == [[1], [4]]


def test_quoted_prose_may_span_lines_and_a_lone_mark_names_its_fix(tmp_path):
    assert len(convert_text(tmp_path, 'id,text\n1,"Hello\nworld, again"\n2,b\n')) == 2
    assert len(convert_text(tmp_path, 'id\ttext\n1\t"Hello\n\nworld"\n', overwrite=True)) == 1
    with pytest.raises(rio.RecordError, match="quoted=False"):
        convert_text(tmp_path, text := 'id\ttext\n1\t"Hi," he said\n', overwrite=True)
    assert convert_text(tmp_path, text, quoted=False, overwrite=True) == [{"id": [1], "text": [b'"Hi," he said']}]


def test_a_named_index_is_a_column(tmp_path):
    frame = pandas.DataFrame({"city": ["a", "a", "b"], "day": [1, 2, 2], "fare": [3, 4, 5]})

    def converted(table):
        return rows_of(rio.convert_table(table, tmp_path / "out", overwrite=True))

    assert converted(frame.groupby(["city", "day"]).sum()) == converted(frame)
    assert converted(frame.set_index("day", drop=False)) == converted(frame)
    assert converted(frame[::-1]) == converted(frame)[::-1]
    assert converted(frame.groupby("city").fare.sum()) == [{"city": [b"a"], "fare": [7]}, {"city": [b"b"], "fare": [5]}]
    assert converted(frame.groupby("city").agg({"fare": ["max"]}))[0] == {"city": [b"a"], "fare/max": [4]}
    assert list(frame) == ["city", "day", "fare"]
    unnamed = frame.set_index("city").rename_axis(None)
    with pytest.raises(rio.FeatureError, match=r"rename_axis.*reset_index"):
        converted(unnamed)
    assert converted(unnamed.rename_axis("city")) == converted(frame)
    assert converted(unnamed.reset_index(drop=True))[0] == {"day": [1], "fare": [3]}


@pytest.mark.parametrize(
    "image",
    [
        torch.from_numpy(PIXELS).permute(2, 0, 1),
        torch.from_numpy(PIXELS),
        PIXELS,
        PIXELS.transpose(2, 0, 1),
    ],
    ids=["CHW tensor", "HWC tensor", "HWC array", "CHW array"],
)
def test_converted_images_and_masks_keep_their_shapes(tmp_path, image):
    mask = tv_tensors.Mask(torch.from_numpy(PIXELS[..., 0]).long() * 2)
    paths = rio.convert_samples([{"in": {"image": image}, "mask": mask}], tmp_path / "a")
    sample = rio.RecordDataset(paths, {"in": {"image": rio.Image()}, "mask": rio.Mask(image="in/image")})[0]
    assert np.array_equal(sample["in"]["image"].permute(1, 2, 0), PIXELS)
    assert torch.equal(sample["mask"].squeeze(), mask)


def test_shapes_that_no_spec_could_work_out_are_refused(tmp_path):
    samples = [{"x": torch.rand(3, *size)} for size in ((4, 6), (5, 6), (6, 4))]
    rio.convert_samples(samples[:2], tmp_path / "one size varies")
    with pytest.raises(rio.FeatureError, match=r"Sample 2: 'x' has shape \(3, 6, 4\).*TensorProto"):
        rio.convert_samples(samples, tmp_path / "a")
    features = {"x": rio.TensorProto()}
    paths = rio.convert_samples(samples, tmp_path / "a", features=features)
    assert torch.equal(rio.RecordDataset(paths, features)[2]["x"], samples[2]["x"])


def test_a_failed_conversion_leaves_no_shards(tmp_path):
    with pytest.raises(rio.FeatureError, match="record 2"):
        rio.convert_samples([{"v": 1}, {"v": 2}, {"v": 2**70}], tmp_path / "%d", records_per_shard=1)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_records_to_any_format_resharded_and_shuffled(numbered, tmp_path, kind):
    paths = rio.convert_records(
        numbered([9, 14], kind), tmp_path / "%d", shuffle=True, records_per_shard=10, **KINDS[kind]
    )
    shuffled = ids(rio.RecordDataset(paths, ID))
    assert len(paths) == 3
    assert shuffled != sorted(shuffled) == list(range(23))
    assert ids(rio.RecordDataset(rio.convert_records(paths, tmp_path / "back"), ID)) == shuffled
    with pytest.raises(rio.RecordError, match="both the source and the output"):
        rio.convert_records(paths, tmp_path / "%d", overwrite=True)
    assert ids(rio.RecordDataset(paths, ID)) == shuffled


def test_mxnet_images_become_examples(tmp_path):
    source = write(tmp_path / "a.rec", [{"image": encode_image(PIXELS), "label": 3}], format="mxnet")
    converted = rio.convert_records(source, tmp_path / "b")
    assert rows_of(converted) == rows_of(source)


def test_salvage(tmp_path, caplog):
    (tmp_path / "a").write_bytes(b"".join(id_frames(5)))
    flip(tmp_path / "a", 2 * len(id_frames(1)[0]) + 14)
    with pytest.raises(rio.CorruptRecordError, match="skip-damaged"):
        rio.convert_records(tmp_path / "a", tmp_path / "b")
    assert ids(rio.RecordDataset(rio.convert_records(tmp_path / "a", tmp_path / "b", on_error="skip"), ID)) == [
        0,
        1,
        3,
        4,
    ]
    assert "record 2" in caplog.text


def test_a_row_of_units_is_an_error_or_a_warning(tmp_path):
    with pytest.raises(rio.RecordError, match="line 2: column 'age' holds 'years'"):
        convert_text(tmp_path, TABLE.replace("\n", "\nyears,,EUR,\n", 1))
    with pytest.warns(UserWarning, match="line 2 holds no values"):
        convert_text(tmp_path, TABLE.replace("\n", "\n-,,-,\n", 1))


def test_a_long_cell_converts_and_leaves_the_csv_module_as_it_was(tmp_path):
    before = csv.field_size_limit()
    assert convert_text(tmp_path, "a\n" + "x" * (before + 1)) == [{"a": [b"x" * (before + 1)]}]
    assert csv.field_size_limit() == before


def test_names_for_samples_that_have_their_own_are_refused(tmp_path):
    with pytest.raises(ValueError, match="names= is for tuples"):
        rio.convert_samples([{"a": 1}], tmp_path / "out", names=["b"])
    assert not list(tmp_path.glob("out*"))
