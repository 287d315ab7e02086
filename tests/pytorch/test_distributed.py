"""Real jobs under torchrun."""

import json
import runpy
import shutil

import numpy as np
import pytest
import torch
from support import ROOT, encode_image, torchrun, write, write_numbered
from tfds_support import make_folder, tensor

import torchrec_io as rio

JOBS = ROOT / "tests" / "jobs"


def take_seen(folder, epoch, steps=slice(None)):
    """The records of an epoch that all ranks noted. The notes are then removed."""
    seen = []
    for log in sorted(folder.glob("seen-*")):
        seen += [
            number
            for noted, numbers in list(map(json.loads, log.read_text().splitlines()))[steps]
            if noted == epoch
            for number in numbers
        ]
        log.unlink()
    return seen


def test_ddp_killed_and_resumed_ends_with_the_same_weights(tmp_path):
    straight, killed, widened = (tmp_path / name for name in ("straight", "killed", "widened"))
    assert "right of 9" in torchrun(2, JOBS / "interrupted.py", "ddp", straight, 0).stdout
    assert torchrun(2, JOBS / "interrupted.py", "ddp", killed, 14 + 5, check=False).returncode != 0
    before = take_seen(killed, 1)
    shutil.copytree(killed, widened)
    torchrun(2, JOBS / "interrupted.py", "ddp", killed, 0)
    expected, found = (
        torch.load(folder / "checkpoint.pt", map_location="cpu")["model"] for folder in (straight, killed)
    )
    assert all(torch.equal(expected[name], found[name]) for name in expected)
    assert "right of 9" in torchrun(3, JOBS / "interrupted.py", "ddp", widened, 0).stdout
    after = take_seen(widened, 1)
    assert (len(before), len(after)) == (40, 69)  # one comes twice, to even out three ranks
    assert set(before + after) == set(range(108))


def test_lightning_ddp_killed_and_resumed_ends_with_the_same_weights(tmp_path):
    straight, killed = tmp_path / "straight", tmp_path / "killed"
    for folder in (straight, killed):  # under torchrun, both ranks would write the example's shards at once
        runpy.run_path(str(ROOT / "examples" / "synthetic.py"))["write_points"](folder)
    first = torchrun(2, JOBS / "interrupted.py", "lightning", straight, 0, killed, 19, check=False)
    weight, bias = map(torch.tensor, json.loads((straight / "weights.json").read_text()))
    val = rio.RecordDataset(straight / "val-*", {"x": rio.Float((4,)), "label": rio.Int64()}).column(["x", "label"])
    is_right = (val["x"] @ weight.numpy().T + bias.numpy()).argmax(1) == val["label"]
    figure = f"validation accuracy: {is_right.mean():.4f}"
    assert first.returncode != 0
    assert first.stdout.count(figure) == 1
    before = take_seen(killed, 1, slice(18))  # the checkpoint is from step 18
    assert figure in torchrun(2, JOBS / "interrupted.py", "lightning", killed, 0).stdout
    assert len(before) == 32
    assert sorted(before + take_seen(killed, 1)) == list(range(108))
    assert (killed / "weights.json").read_text() == (straight / "weights.json").read_text()


def test_lightning_on_a_mix_of_tfds_folders_resumes_bit_for_bit(tmp_path):
    for name, numbers in (("a", range(30)), ("b", range(30, 37))):
        make_folder(tmp_path / name, {"id": tensor("int64", [])}, {"train": [[{"id": number} for number in numbers]]})
    assert torchrun(2, JOBS / "lightning_mix.py", tmp_path, "first", check=False).returncode != 0
    assert (tmp_path / "killed/latest.ckpt").exists()
    assert not (tmp_path / "killed.json").exists()
    torchrun(2, JOBS / "lightning_mix.py", tmp_path, "second")
    assert (tmp_path / "killed.json").read_text() == (tmp_path / "straight.json").read_text()
    for rank in (0, 1):
        assert json.loads((tmp_path / f"tensor-parallel-{rank}.json").read_text()) == [list(range(30, 37))]


def test_no_rank_runs_dry(tmp_path):
    sizes = {"one": [21], "three": [3], "uneven": [1, 7, 100]}
    for name, shards in sizes.items():
        write_numbered(tmp_path / name, shards, "gzip" if name == "one" else "plain")
    results = json.loads(torchrun(4, JOBS / "collectives.py", tmp_path).stdout.splitlines()[-1])
    for name, shards in sizes.items():
        assert sorted(number for step in results[name] for batch in step for number in batch) == list(
            range(sum(shards))
        )
    assert results["spawned"] == results["uneven"]
    assert all(step[:2] == step[2:] and step[0] != step[1] for step in results["paired"])


def test_accelerate_and_trainer_recipes(tmp_path):
    write(tmp_path / "data", [{"id": number, "tokens": [1] * (3 if number % 9 else 5)} for number in range(64)])
    results = json.loads(torchrun(2, JOBS / "hugging_face.py", tmp_path).stdout.partition("RESULTS")[2].splitlines()[0])
    prepared = [
        f"{way}, dispatch {dispatch}"
        for way in ("prepared", "DataLoader", "RecordLoader")
        for dispatch in (True, False)
    ]
    for recipe in (*prepared, "unprepared", "trainer", "trainer with a stream"):
        assert sorted(results[recipe]) == list(range(64)), recipe
    for dispatch in (True, False):
        assert "rank=0, world_size=1" in results[f"error, dispatch {dispatch}"]


def test_ranks_agree_or_the_job_stops(tmp_path):
    write_numbered(tmp_path / "data", [40, 40], "plain")
    outcomes = json.loads(torchrun(2, JOBS / "agreement.py", tmp_path / "data").stdout.splitlines()[-1])
    differences = {"seed": "seed", "shuffle": "shuffle", "shard": "records", "own files": "data", "epoch": "epoch"}
    differences |= {"lone pass": "epoch", "state": "position", "wrapped": "seed"}
    for case, difference in differences.items():
        assert f"The ranks differ in {difference}:" in outcomes.pop(case), case
    assert outcomes == dict.fromkeys(["look", "ahead", "lone evaluation", "whole"], "")


def test_scripts_like_the_usual_examples_validate_as_one_process_does(tmp_path):
    images = [encode_image(np.full((8, 8, 3), 7 * number, np.uint8)) for number in range(33)]
    write(tmp_path / "a", [{"image": image, "label": number % 3} for number, image in enumerate(images)])
    figures = json.loads(
        torchrun(2, JOBS / "usual_scripts.py", tmp_path / "a").stdout.partition("RESULTS")[2].splitlines()[0]
    )
    assert figures["plain"] == pytest.approx(figures["plain, one process"], rel=1e-5)
    assert figures["lightning"] == pytest.approx(figures["lightning, one process"], rel=1e-5)
    assert figures["data module"] == pytest.approx(figures["lightning, one process"], rel=1e-5)
