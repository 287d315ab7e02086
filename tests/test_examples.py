import pickle
import re
import runpy
import shutil
import sys

import PIL.Image
import pytest
import torch
from support import ROOT, SHARED, needs_shared, run, torchrun

import torchrec_io as rio

UNDER_SPAWN = """
import multiprocessing, runpy, sys
multiprocessing.set_start_method("spawn")
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture(autouse=True)
def loaders_can_be_spawned(monkeypatch):
    """A spawned worker, as on macOS, gets the user's code by pickle."""
    start_pass = rio.RecordLoader.__iter__

    def checked(loader):
        pickle.dumps((loader.stream, loader.collate_fn, loader.batch_transform))
        return start_pass(loader)

    monkeypatch.setattr(rio.RecordLoader, "__iter__", checked)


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
    assert "records/s" in output
    assert accuracy(output) > 80


@needs_shared
def test_quickstart_on_other_shards(example):
    assert "epoch 1" in example("quickstart", SHARED / "corpus/tf/dogs/*.tfrec", "--epochs=2")
    with pytest.raises(SystemExit, match="no feature 'class'"):
        example("quickstart", SHARED / "corpus/tf/dogs", "--label=class")


def test_dog_breeds(example, tmp_path):
    output = example("dog_breeds", tmp_path)
    assert "25 shards" in output
    assert output.count("[10, 6, 4]") == 5
    assert "(16, 3, 256, 256)" in output
    assert (tmp_path / "shards/fold_4_shard_4.tfrec").read_bytes().startswith(b"\x1f\x8b")


def test_raw_arrays(example, tmp_path):
    assert "12 of 12 samples are equal" in example("raw_arrays", tmp_path)
    assert (0, 255, 0) in {colour for _, colour in PIL.Image.open(tmp_path / "grid.png").getcolors(2**24)}


def test_tables(example, tmp_path):
    assert accuracy(example("tables", tmp_path)) > 90
    assert (tmp_path / "census/data-00002").read_bytes().startswith(b"\x04\x03\x02\x01")


def test_cats_and_dogs(example, tmp_path):
    output = example("cats_and_dogs", tmp_path)
    assert "(16, 224, 224, 3)" in output
    assert "1, 0" in output


def test_digits(example, tmp_path):
    assert accuracy(example("digits", tmp_path)) > 90


@pytest.fixture
def alone(monkeypatch, capsys, tmp_path):
    """Runs a copy, away from the other examples."""

    def run_copy(name, *arguments):
        monkeypatch.delitem(sys.modules, "synthetic", raising=False)
        monkeypatch.setattr("tempfile.mkdtemp", lambda: tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(shutil.copy(ROOT / "examples" / f"{name}.py", tmp_path), run_name="__main__")
        return capsys.readouterr().out

    return run_copy


@pytest.mark.parametrize("name", ["imagenet", "detection", "segmentation", "behaviour_cloning", "language_model"])
def test_help(alone, capsys, name):
    with pytest.raises(SystemExit, match="0"):
        alone(name, "--help")
    assert "--batch-size" in capsys.readouterr().out


def test_detection(alone, tmp_path):
    first, second = map(float, re.findall(r"loss ([\d.]+)", alone("detection", "--picture", tmp_path / "a.png")))
    assert second < first
    assert (tmp_path / "a.png").exists()
    assert re.search(r"loss \d", alone("detection", tmp_path / "made-up.record", "--masks", "--epochs=1"))


def test_detection_with_spawned_workers():
    assert "epoch 0" in run("-c", UNDER_SPAWN, ROOT / "examples/detection.py", "--workers=1", "--epochs=1").stdout


def test_segmentation(alone, tmp_path):
    assert accuracy(alone("segmentation").splitlines()[-1]) > 80
    assert "epoch 0" in alone("segmentation", tmp_path / "made-up.tfrecord", "--epochs=1")


def test_imagenet_resumes_to_the_same_weights(tmp_path):
    output = torchrun(2, ROOT / "tests/jobs/imagenet_resumed.py", tmp_path).stdout
    assert output.count("step 16: accuracy") == 2
    assert output.count("% of 33") == 4
    straight, resumed = (torch.load(tmp_path / run / "checkpoint.pt")["model"] for run in ("straight", "resumed"))
    assert all(torch.equal(straight[name], resumed[name]) for name in straight)


def test_steps_and_rows_killed_on_two_processes_resume_on_three(tmp_path):
    assert torchrun(2, ROOT / "tests/jobs/resized.py", tmp_path, 7, check=False).returncode != 0
    torchrun(3, ROOT / "tests/jobs/resized.py", tmp_path)
    for name in ("behaviour_cloning", "language_model"):
        straight, resized = (
            sorted(line for log in (tmp_path / name / run).glob("seen-*") for line in log.read_text().split())
            for run in ("straight", "resized")
        )
        assert resized == straight
        assert len(straight) >= 240
        assert len(set(straight)) > 0.98 * len(straight)
        assert (tmp_path / name / "resized/seen-2").exists()


def threads_left_by(script, *arguments, **options):
    output = torchrun(1, ROOT / "tests/jobs/threads_left.py", script, *arguments, **options).stdout
    return int(re.search(r"threads left: (\d+)", output)[1])


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
class TestTheProcessGroupEnds:
    """A thread of gloo's that frees a tensor while Python exits aborts the process."""

    @pytest.mark.parametrize("name", ["ddp", "language_model", "behaviour_cloning", "imagenet"])
    def test_in_an_example(self, tmp_path, name):
        options = [] if name == "ddp" else ["--epochs=1"]
        assert threads_left_by(ROOT / "examples" / f"{name}.py", tmp_path, *options) == 0

    def test_in_the_tutorial(self, tmp_path):
        blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
        (tmp_path / "train.py").write_text("".join(blocks))
        run(ROOT / "examples/synthetic.py", tmp_path / "shapes")
        assert threads_left_by("train.py", cwd=tmp_path) == 0
