import os

import numpy as np
import pytest
import torch
from forking import KILLED, start, status_of
from support import ID, encode_image, flip, ids

import torchrec_io as rio
from torchrec_io.cli.main import main
from torchrec_io.writing.destination import Destination


def run_ranks(*arguments, size=3, ranks=None, timeout=20, prepare=lambda rank: None):
    def work(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), TORCHREC_IO_RANK_TIMEOUT=str(timeout))
        prepare(rank)
        return main(["convert", *map(str, arguments)])

    return list(map(status_of, [start(lambda rank=rank: work(rank)) for rank in ranks or range(size)]))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def inputs(tmp_path, numbered):
    names = [f"{'ab'[number % 2]}/{number}.png" for number in range(8)]
    for number, name in enumerate(names):
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / name).write_bytes(encode_image(np.full((2, 2, 3), number, np.uint8), "PNG"))
    (tmp_path / "labels.csv").write_text("file,label\n" + "".join(f"{name},{name[0]}\n" for name in names))
    np.savez(tmp_path / "table.npz", id=np.arange(11))
    return {
        "records": [numbered([4, 7]), "--shuffle"],
        "table": [tmp_path / "table.npz"],
        "folders": [tmp_path / "images", "--format", "mxnet"],
        "folds": [tmp_path / "images", "--labels", tmp_path / "labels.csv", "--folds", "2"],
    }


@pytest.mark.parametrize("kind", ["records", "table", "folders", "folds"])
def test_ranks_share_the_work_and_write_what_one_process_does(tmp_path, inputs, kind):
    def note_work(rank):
        finish = Destination.finish_shard
        Destination.finish_shard = lambda *given: finish(*given) or (tmp_path / f"worked-{rank}").touch()

    source, *flags = *inputs[kind], "--records-per-shard", 2
    name = "{fold}-%d-of-%d" if kind == "folds" else "%d-of-%d"
    assert main(list(map(str, ["convert", source, tmp_path / "alone" / name, *flags]))) == 0
    assert run_ranks(source, tmp_path / "shared" / name, *flags, prepare=note_work) == [0, 0, 0]
    assert contents(tmp_path / "shared") == contents(tmp_path / "alone")
    assert len(list(tmp_path.glob("worked-*"))) == 3


@pytest.mark.parametrize(("name", "shards"), [("%d", 3), ("one", 1)])
def test_without_a_limit_each_rank_writes_a_shard_if_there_is_a_number(tmp_path, numbered, name, shards):
    assert run_ranks(numbered([10]), tmp_path / name) == [0, 0, 0]
    assert ids(rio.RecordDataset(tmp_path, ID)) == list(range(10))
    assert len(os.listdir(tmp_path)) == shards


@pytest.mark.parametrize("byte", [14, -6])
def test_a_rank_that_fails_stops_all_and_leaves_nothing(tmp_path, numbered, capfd, byte):
    (shard,) = numbered([9]).iterdir()
    flip(shard, byte % shard.stat().st_size)
    assert run_ranks(shard, tmp_path / "%d") == [1, 1, 1]
    assert capfd.readouterr().err.count("--skip-damaged") == 3
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_hangs_no_other_and_its_files_count_in_no_later_run(tmp_path, numbered, capfd, victim):
    def die_when_done(rank):
        if rank == victim:
            Destination.publish = Destination.finish_shard = lambda *_: os._exit(KILLED)

    arguments = numbered([10]), tmp_path / "%d"
    statuses = run_ranks(*arguments, size=2, timeout=0.7, prepare=die_when_done)
    assert statuses[1 - victim] == 1
    assert "no sign" in capfd.readouterr().err
    assert run_ranks(*arguments, size=2, timeout=0.2, ranks=[victim]) == [1]
    assert not list(tmp_path.glob("[0-9]*"))
    assert run_ranks(*arguments, size=2) == [0, 0]
    assert ids(rio.RecordDataset(tmp_path, ID)) == list(range(10))
    assert len(os.listdir(tmp_path)) == 2


def test_a_selection_is_written_out(tmp_path, numbered):
    source = numbered([4, 5], "gzip")
    dataset = rio.RecordDataset(source, ID).select([7, 2, 2, 5])
    views = {
        "select": (dataset, [7, 2, 2, 5]),
        "subset": (torch.utils.data.Subset(dataset, [3, 0]), [5, 7]),
        "stream": (rio.IterableRecordDataset(source, ID).select(slice(None, None, -4)), [8, 4, 0]),
        "empty": (dataset.select([]), []),
    }
    for name, (view, expected) in views.items():
        assert ids(rio.RecordDataset(rio.convert_records(view, tmp_path / name), ID)) == expected
    shuffled = rio.convert_records(dataset, tmp_path / "shuffled", shuffle=True)
    assert sorted(ids(rio.RecordDataset(shuffled, ID))) == [2, 2, 5, 7]
    with pytest.raises(rio.RecordError, match="both the source and the output"):
        rio.convert_records(dataset, dataset.shards[0].path, overwrite=True)
    with pytest.raises(TypeError, match="convert_samples"):
        rio.convert_records(rio.mix([views["stream"][0]], [1], epoch_size=2), tmp_path / "mixed")
    dataset.transform = dict
    with pytest.raises(ValueError, match="transform would be ignored"):
        rio.convert_records(dataset, tmp_path / "transformed")
