import json
import shutil
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
from support import ID, encode_image, flip, id_frames, ids, run, write
from tfds_support import make_folder, tensor

import torchrec_io as rio
from torchrec_io.cli.main import main

JPEG = encode_image(np.full((20, 20, 3), (255, 0, 0), np.uint8))


@pytest.fixture
def command(capsys):
    def call(*arguments, status=0):
        found, captured = main(list(map(str, arguments))), capsys.readouterr()
        assert found == status, captured.err
        return captured.out + captured.err

    return call


def pasted(output):
    names = {}
    exec(output[output.index("import torchrec_io") :], names)
    return names["features"]


def test_inspect_recognises_contents(command, tmp_path):
    features = {
        "tensor": rio.TensorProto(),
        "pixels": rio.Raw("uint8", ("height", "width", 3)),
        "boxes": rio.Raw("float32", (8,)),
    }
    record = {
        "image": JPEG,
        "text": "hi",
        "label": 7,
        "tensor": np.eye(2),
        "pixels": np.full((2, 5, 3), 200),
        "boxes": np.arange(8) / 8,
    }
    path = write(tmp_path / "a", [record], features=features, compression="gzip")
    output = command("inspect", path)
    assert "tfrecord (gzip), 1 record," in output
    scalars = dict.fromkeys(("label", "height", "width"), rio.Int64())
    assert pasted(output) == features | scalars | {"image": rio.Image(), "text": rio.Text()}
    report = json.loads(command("inspect", path, "--json"))
    assert [feature["range"] for feature in report["features"] if feature["name"] == "label"] == [[7, 7]]


def test_data_cannot_act_on_the_terminal_or_in_the_spec(command, tmp_path):
    name = "\x1b[2J'\n\x9b\u202e"
    path = write(tmp_path / "a\x1b", [{name: name + "\x7f"}])
    outputs = [command(*words) for words in (["inspect", path], ["inspect", path, "--json"], ["head", path])]
    outputs.append(command("verify", tmp_path / "b\x1b", status=1))
    assert all(character.isprintable() for character in "".join(outputs).replace("\n", ""))
    assert list(pasted(outputs[0])) == list(json.loads(outputs[2])) == [name]


def test_head(command, tmp_path):
    write(tmp_path / "a", [{"x": [0.1, float("nan")], "image": JPEG}])
    write(tmp_path / "b", [b"\xff", b"second"])
    assert list(map(json.loads, command("head", tmp_path, "-n", 2).splitlines())) == [
        {"x": [0.1, "nan"], "image": [{"type": "JPEG image", "bytes": len(JPEG)}]},
        {"payload": {"type": "binary", "bytes": 1, "base64": "/w=="}},
    ]


def test_head_shortens_long_lists_on_a_terminal_only(command, tmp_path, monkeypatch):
    path = write(tmp_path / "a", [{"ids": list(range(100)), "words": ["a"] * 17, "few": [1, 2]}])
    whole = {"few": [1, 2], "ids": list(range(100)), "words": ["a"] * 17}
    assert json.loads(command("head", path)) == whole
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    short = {"ids": [*range(8), "... 92 more"], "words": [*"a" * 8, "... 9 more"]}
    assert json.loads(command("head", path)) == whole | short
    assert json.loads(command("head", path, "--full")) == whole


def test_a_closed_pipe_is_quiet(tmp_path):
    (tmp_path / "a").write_bytes(b"".join(id_frames(20_000)))
    arguments = [sys.executable, "-m", "torchrec_io", "head", "-n", "20000", tmp_path]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b'{"id": [0]}\n'
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_help_version_and_commands_never_import_torch(numbered):
    assert "examples:" in run("-m", "torchrec_io", "convert", "--help").stdout
    assert f"torchrec-io {rio.__version__}\nrecords:" in run("-m", "torchrec_io", "--version").stdout
    assert "torch\n" not in run("-X", "importtime", "-m", "torchrec_io", "inspect", numbered([2])).stderr


def test_show(command, tmp_path):
    path = write(tmp_path / "a", [{"image": JPEG, "label": 1, "bbox": [0.1, 0.1, 0.9, 0.5]}] * 3)
    command("show", path, "-o", tmp_path / "grid.png")
    grid = PIL.Image.open(tmp_path / "grid.png")
    assert grid.getpixel((60, 84))[0] > 240
    assert grid.getpixel((4 + 79, 84)) == (0, 255, 0)
    assert grid.tobytes() == rio.show(path).tobytes()
    assert "--overwrite" in command("show", path, "-o", tmp_path / "grid.png", status=1)
    assert "no image among ['id']" in command(
        "show", write(tmp_path / "b", [{"id": 1}]), "-o", tmp_path / "c.png", status=1
    )


def test_index_beside_and_for_dali(command, numbered, tmp_path, bytes_read):
    packed = numbered([100], "gzip", padding=20_000)
    command("index", packed, "--beside")
    moved = shutil.copytree(packed, tmp_path / "moved")
    bytes_read.clear()
    assert rio.RecordDataset(moved / "*", ID)[0]["id"] == 0
    assert sum(bytes_read) < 200_000
    assert [file.name for file in moved.glob("part-*")] == ["part-00000"]
    assert "uncompressed" in command("index", packed, "--dali", tmp_path, status=1)
    command("index", numbered([2]), "--dali", tmp_path)
    assert (tmp_path / "part-00000.idx").read_text() == "0 31\n31 31\n"


def test_verify_names_each_bad_record_that_skipping_leaves_out(command, tmp_path):
    path = write(tmp_path / "a", [{"id": number, "image": JPEG[:-9] if number == 4 else JPEG} for number in range(6)])
    assert "all intact" in command("verify", path)
    size = path.stat().st_size // 6 + 2
    flip(path, size + 100)
    path.write_bytes(path.read_bytes()[:-3])
    output = command("verify", path, "--images", status=1)
    assert [line.split("record ")[1][0] for line in output.splitlines()[:-1]] == ["1", "4", "5"]
    assert ids(rio.IterableRecordDataset(path, ID | {"image": rio.Image()}, on_error="skip", remainder="exact")) == [
        0,
        2,
        3,
    ]


def test_convert_tells_its_input_apart(command, tmp_path):
    (tmp_path / "photos/cat").mkdir(parents=True)
    (tmp_path / "photos/cat/1.jpg").write_bytes(JPEG)
    (tmp_path / "table.txt").write_text("id\n1\n2\n")
    (tmp_path / "labels.csv").write_text("file,kind\ncat/1,tabby\n")
    np.savez(tmp_path / "arrays.npz", id=np.arange(3))
    command("convert", tmp_path / "photos", tmp_path / "1/a", "--size", "8x6")
    command("convert", tmp_path / "photos", tmp_path / "2/a", "--labels", tmp_path / "labels.csv")
    command("convert", tmp_path / "table.txt", tmp_path / "3/a", "--type", "id=float")
    command("convert", tmp_path / "arrays.npz", tmp_path / "4/%d", "--records-per-shard", 2)
    command("convert", tmp_path / "4", tmp_path / "5/a", "--format", "chunked", "--compression", "snappy")
    assert [len(rio.RecordDataset(tmp_path / folder)) for folder in "12345"] == [1, 1, 2, 3, 3]
    assert "--raw does not apply to shards" in command("convert", tmp_path / "4", tmp_path / "6", "--raw", status=1)
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    assert "Python objects" in command("convert", tmp_path / "pickled.npy", tmp_path / "7", "--names", "a", status=1)


def test_convert_takes_tables_in_parts_classes_and_plain_quotes(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"t/k=1/a.tsv": 'id\tx\n0\t"a\n1\tb"\n', "t/k=2/a.tsv": "id\tx\n2\tc\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert "--no-quotes" in command("convert", "t", "out", status=1)
    for source in (["t"], ["t/*/*.tsv"], ["t/k=1/a.tsv", "t/k=2/a.tsv"]):
        command("convert", *source, "out", "--no-quotes", "--overwrite")
        assert rio.RecordDataset("out").column("k").tolist() == [1, 1, 2]
    command("convert", "t", "out", "--quotes", "--overwrite")
    assert ids(rio.RecordDataset("out", ID)) == [0, 2]
    (tmp_path / "photos/cat").mkdir(parents=True)
    (tmp_path / "photos/cat/1.jpg").write_bytes(JPEG)
    command("convert", "photos", "1/a", "--classes", "dog,cat")
    command("convert", "photos", "2/a", "--classes", "1/classes.json")
    assert rio.RecordDataset(["1", "2"]).targets == [1, 1]


def test_convert_does_not_merge_splits(command, tmp_path):
    splits = {"train": [[{"id": 0}]], "test": [[{"id": 1}]]}
    folder = make_folder(tmp_path / "tfds", {"id": tensor("int64", [])}, splits)
    for source in ([folder], [f"{folder}/*.tfrecord*"], sorted(folder.glob("[!.]*"))):
        assert "splits" in command("convert", *source, tmp_path / "out", status=1)
    command("convert", f"{folder}/*-test.*", tmp_path / "out")
    assert ids(rio.RecordDataset(tmp_path / "out", ID)) == [1]
    for name in splits:
        (tmp_path / f"{name}.csv").write_text("id\n1\n")
    assert "splits" in command("convert", *tmp_path.glob("*.csv"), tmp_path / "other", status=1)
