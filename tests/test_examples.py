import re
import runpy
import sys

import PIL.Image
import pytest
from support import ROOT, SHARED, needs_shared


@pytest.fixture
def example(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def accuracy(output):
    return float(re.search(r"accuracy: ([\d.]+)%", output)[1])


def test_quickstart(example):
    output = example("quickstart")
    assert "records/s" in output and accuracy(output) > 80


@needs_shared
def test_quickstart_on_other_shards(example):
    assert "epoch 1" in example("quickstart", SHARED / "corpus/tf/dogs/*.tfrec", "--epochs=2")
    with pytest.raises(SystemExit, match="no feature 'class'"):
        example("quickstart", SHARED / "corpus/tf/dogs", "--label=class")


def test_dog_breeds(example, tmp_path):
    output = example("dog_breeds", tmp_path)
    assert "25 shards" in output and output.count("[10, 6, 4]") == 5 and "(16, 3, 256, 256)" in output
    assert (tmp_path / "shards/fold_4_shard_4.tfrec").read_bytes().startswith(b"\x1f\x8b")


def test_detection(example, tmp_path):
    assert "12 of 12 samples are equal" in example("detection", tmp_path)
    assert (0, 255, 0) in {colour for _, colour in PIL.Image.open(tmp_path / "grid.png").getcolors(2**24)}


def test_tables(example, tmp_path):
    assert accuracy(example("tables", tmp_path)) > 90
    assert (tmp_path / "census/data-00002").read_bytes().startswith(b"\x04\x03\x02\x01")


def test_cats_and_dogs(example, tmp_path):
    output = example("cats_and_dogs", tmp_path)
    assert "(16, 224, 224, 3)" in output and "1, 0" in output


def test_digits(example, tmp_path):
    assert accuracy(example("digits", tmp_path)) > 90
