import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import encode_image
from torchvision.datasets import ImageFolder

import torchrec_io as rio

PNG = encode_image(np.zeros((2, 2, 3), np.uint8), "PNG")
NAMED = {"0": 1, "1": 0, "2": 1}


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pictures(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(f"{name}.png").write_bytes(PNG)


def labels_in(paths, part=-1):
    """By the image's stem, or by its folder."""
    samples = rio.RecordDataset(paths, {"name": rio.Text(), "label": rio.Int64()})
    return {
        sample["name"].replace("\\", "/").split("/")[part].removesuffix(".png"): int(sample["label"])
        for sample in samples
    }


def from_folders(folder, names, out, **options):
    pictures(*(f"{folder}/{name}/a" for name in names))
    return labels_in(rio.convert_image_folders(folder, out, **options), 0)


def from_file(text, out="out/a", **options):
    pictures("images/0", "images/1", "images/2")
    Path("labels.csv").write_text(text)
    return rio.convert_labeled_images("labels.csv", "images", out, **options)


def with_labels(labels, **options):
    paths = from_file("image;label\n" + "".join(f"{at}.png;{label}\n" for at, label in enumerate(labels)), **options)
    return [
        label for _, label in sorted((sample["name"], sample["label"].item()) for sample in rio.RecordDataset(paths))
    ]


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["10", "2", "007"], [10, 2, 7]),
        (["1.0", "10.0", "2.000000000000000000e+00"], [1, 10, 2]),
        (["-1", "0", "+5"], [-1, 0, 5]),
        (["2.5", "10", "-.25"], [2.5, 10.0, -0.25]),
        (["123456789012", "5", "7"], [123456789012, 5, 7]),
        (["none", "cat", "2"], [2, 1, 0]),
    ],
)
def test_numbers_keep_their_values_in_files_and_in_folders(texts, values):
    assert repr(with_labels(texts)) == repr(values)
    pictures(*(f"photos/{text}/a" for text in texts))
    dataset = rio.RecordDataset(rio.convert_image_folders("photos", "other/a"))
    assert dict(zip(sorted(texts), dataset.targets, strict=True)) == dict(zip(texts, values, strict=True))


@pytest.mark.parametrize(
    ("texts", "problem"),
    [
        (["1", "10", "NaN"], "missing"),
        (["cat", "dog", "NA"], "missing"),
        (["1", "10", "1O"], "no plain number"),
        (["1", "10", "2,5"], "no plain number"),
        (["1", "10", "1.500"], "decimals or thousands"),
        (["cat", "dog", "Cat"], "'cat' on line 2"),
    ],
)
def test_a_doubtful_label_is_refused_unless_it_is_a_class(texts, problem):
    with pytest.raises(rio.RecordError, match=f"line 4: the label '{texts[2]}' .*{problem}.*classes="):
        with_labels(texts)
    assert with_labels(texts, classes=texts) == [0, 1, 2]


@pytest.mark.parametrize(
    "text",
    [
        "0.png,bee\n1.png,ant\n2.png,bee\n",
        "bee,0.png\nant,1.png\nbee,2.png\n",
        "0,bee\n1,ant\n2,bee\n",
        "1\t0.png\n0\t1.png\n1\t2.png\n",
        "label,id\n1,0\n0,1\n1,2\n",
        "0,1\n0.png,bee\n1.png,ant\n2.png,bee\n",
        ",0,1\n0,2.png,bee\n1,1.png,ant\n2,0.png,bee\n",
        ",label\n0.png,bee\n1.png,ant\n2.png,bee\n",
        '"","id","label"\n"1",0,"bee"\n"2",1,"ant"\n"0",2,"bee"\n',
        "Unnamed: 0,kind,file\n0,bee,2.png\n1,ant,1.png\n2,bee,0.png\n",
        "image,label\nimages/0.png,bee\n./images/1.png,ant\n./2.png,bee\n",
        "image,label\n{here}/images/0.png,bee\n/kaggle/input/images/1.png,ant\nC:\\data\\images\\2.png,bee\n",
        "image,Label,fold\n0.png,bee,0\n1.png,ant,1\n2.png,bee,0\n",
        "Labels,\n\nimage,label,\n0.png,bee,\n1.png,ant,\n2.png,bee,\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*below the title")
def test_label_files_as_other_tools_write_them(text):
    assert labels_in(from_file(text.format(here=os.getcwd()))) == NAMED


@pytest.mark.parametrize(
    ("text", "message", "fix"),
    [
        ("0.png 1\n1.png 0\n2.png 1\n", "one column.*delimiter=", {"delimiter": " "}),
        ("7\t1\t0.png\n8\t0\t1.png\n9\t1\t2.png\n", r"label_column=.*\['0', '1', '2'\]", {"label_column": "1"}),
        ("image,a,b\n0.png,x,1\n1.png,x,0\n2.png,x,1\n", "label_column=", {"label_column": "b"}),
        ("gone.png,cow\n1.png,ant\n", "line 1: .*no image called 'gone.png'", None),
        ("gone,ant\n1,ant\n", "line 1: .*no image called 'gone'", None),
        ("image,label\nother/0.png,ant\n", "line 2: .*no image", None),
        ("0.png,\n1.png,ant\n", "line 1: '0.png' has no label", None),
        ("image,label\n0,a\n0.PNG,a\n", "line 3: .*also on line 2", None),
    ],
)
def test_a_label_file_that_cannot_be_read_says_why(text, message, fix):
    with pytest.raises(rio.RecordError, match=message):
        from_file(text)
    if fix:
        assert labels_in(from_file(text, **fix)) == NAMED


@pytest.mark.parametrize(
    ("folders", "outs"),
    [
        (("a", "b"), ("out/train", "out/val")),
        (("a", "b"), ("out/train/%d", "out/val/%d")),
        (("photos/train", "photos/val"), ("one/a", "two/a")),
    ],
)
@pytest.mark.parametrize("overwrite", [False, True])
def test_splits_share_one_numbering(folders, outs, overwrite):
    from_folders(folders[0], ["ant", "bee", "cat"], outs[0], overwrite=overwrite)
    assert from_folders(folders[1], ["ant", "cat"], outs[1], overwrite=overwrite) == {"ant": 0, "cat": 2}
    with pytest.raises(rio.RecordError, match=r"asp: the label 'asp' is not.*classes="):
        from_folders(folders[1], ["asp"], outs[1], overwrite=True)
    grown = from_folders(folders[1], [], outs[1], overwrite=True, classes=["ant", "bee", "cat", "asp"])
    assert grown == {"ant": 0, "asp": 3, "cat": 2}
    assert rio.RecordDataset(os.path.dirname(outs[0])).classes[:3] == ["ant", "bee", "cat"]


def test_classes_are_renumbered_only_where_no_other_shard_rests_on_them():
    from_folders("a", ["bee"], "out/train")
    assert from_folders("a", ["ant"], "out/train", overwrite=True) == {"ant": 0, "bee": 1}
    with pytest.raises(FileExistsError, match=r"classes\.json exists.*another folder"):
        from_folders("a", [], "out/val", classes=["bee", "ant"], overwrite=True)
    assert from_folders("a", [], "other/val", classes=["bee", "ant"]) == {"ant": 1, "bee": 0}
    with pytest.raises(rio.RecordError, match="same classes="):
        rio.convert_records(["out", "other"], "joined/a")
    from_folders("a", [], "other/val", classes="out/classes.json", overwrite=True)
    assert rio.RecordDataset(rio.convert_records(["out", "other"], "joined/a")).classes == ["ant", "bee"]


def test_a_split_that_came_in_between_is_not_renumbered(monkeypatch):
    pictures("a/ant/a")
    read_bytes = Path.read_bytes

    def meanwhile(path):
        Path("out/classes.json").write_text('["bee"]')
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", meanwhile)
    with pytest.raises(FileExistsError, match=r"classes\.json"):
        rio.convert_image_folders("a", "out/a")
    assert os.listdir("out") == ["classes.json"]


def test_numbers_and_given_classes():
    assert with_labels(["0", "1", "1"], out="out/train") == [0, 1, 1]
    assert with_labels(["3.0", "-1", "1"], out="out/val") == [3, -1, 1]
    assert rio.RecordDataset("out").classes == ["0", "1", "2", "3"]
    assert with_labels(["0", "1", "1"], out="named/a", classes=["bee", "ant"]) == [0, 1, 1]
    assert with_labels(["10", "2", "10"], out="dense/a", classes=[2, 10]) == [1, 0, 1]
    assert with_labels(["10.0", "2.0", "2"], out="dense/b") == [1, 0, 0]
    for out in ("named/b", "dense/c"):
        with pytest.raises(rio.RecordError, match=r"line 3: .*the label '3' is not"):
            with_labels(["1" if out == "named/b" else "2", "3", "3"], out=out)


def test_folders_that_would_be_taken_wrongly_are_refused_unless_they_are_listed():
    for names, message in ((["train", "val"], "holds the splits"), (["01", "1"], "named for one label")):
        with pytest.raises(rio.RecordError, match=f"{message}.*classes="):
            from_folders("photos", names, "out/a")
        assert from_folders("photos", [], "out/a", classes=names) == {names[0]: 0, names[1]: 1}
        shutil.rmtree("photos"), shutil.rmtree("out")
    assert from_folders("photos", ["bus", "test_tube", "train"], "out/a") == {"bus": 0, "test_tube": 1, "train": 2}


@pytest.mark.parametrize("classes", [{"ant": 0}, {"ant"}, [], "absent.json", "dict.json"])
def test_classes_need_an_order(classes):
    Path("dict.json").write_text(json.dumps({"ant": 0}))
    with pytest.raises(ValueError, match="classes must be a list"):
        from_folders("photos", ["ant"], "out/a", classes=classes)


@pytest.mark.parametrize("format", ["tfrecord", "mxnet"])
def test_a_dataset_has_what_scripts_take_from_image_folder(format):
    pictures("photos/cat/a", "photos/Ant/a", "photos/Ant/b")
    folder, paths = ImageFolder("photos"), rio.convert_image_folders("photos", "out/a", format=format)
    features = {"image": rio.Image(), "y": rio.Int64(key="label")}
    dataset = rio.RecordDataset(paths, features, as_tuple=("image", "y"))
    assert (dataset.classes, dataset.class_to_idx, dataset.targets) == (folder.classes, folder.class_to_idx, [0, 0, 1])
    assert dataset.select([2, 0]).targets == [1, 0]
    assert rio.IterableRecordDataset(paths, features).class_names == {"y": ["Ant", "cat"]}
    plain = rio.RecordDataset(rio.convert_samples([{"id": 1}], "plain/a"))
    assert (plain.class_names, hasattr(plain, "classes"), hasattr(plain, "targets")) == ({}, False, False)
    Path("plain/classes.json").write_text('["x"]')
    assert rio.RecordDataset("plain").classes == ["x"]
