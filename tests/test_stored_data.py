"""What a release wrote must open in every later one. Never change or remake the files in fixtures/: add a folder."""

import json
import os
import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from support import FIXTURES, ID, KINDS, ids
from torchvision.transforms import v2

import torchrec_io as rio
from torchrec_io import _native
from torchrec_io.formats import array_record, tfrecord
from torchrec_io.formats.registry import CONTAINERS
from torchrec_io.images.geometry import plan_crops
from torchrec_io.order.packing import BestFit, EndToEnd
from torchrec_io.order.shares import DEFAULT_WINDOW_BYTES, Order, Placement
from torchrec_io.pytorch.transforms.fusion.splitting import split_feature
from torchrec_io.records.feature_tables import FeatureTables
from torchrec_io.records.index.catalog import Catalog
from torchrec_io.records.patterns import find_shards
from torchrec_io.records.shard_tables import ShardTables

V1, V2, DERIVED, FORMATS = FIXTURES / "v1", FIXTURES / "v2", FIXTURES / "derived-v1", FIXTURES / "formats-v1"
SHARDS = FIXTURES / "shards-v1"
pytestmark = pytest.mark.usefixtures("both_paths")


@pytest.mark.parametrize("kind", KINDS)
def test_shards_open_with_their_index_and_without(tmp_path, monkeypatch, kind):
    assert ids(rio.RecordDataset(shutil.copy(V1 / kind, tmp_path), ID)) == list(range(40))
    for container in CONTAINERS.values():
        monkeypatch.delattr(container, "scan")
    assert ids(rio.RecordDataset(V1 / kind, ID)) == list(range(40))


@pytest.mark.parametrize("name", ["array_record", "snappy"])
@pytest.mark.parametrize("index", ["rioidx", "misread.rioidx"])
def test_an_index_is_kept_unless_its_release_did_not_know_the_format(tmp_path, monkeypatch, name, index):
    """The misread indexes take these files for damaged TFRecord files."""
    path = shutil.copy(FORMATS / name, tmp_path)
    os.utime(path, (1e9, 1e9))
    [file] = find_shards(path, None)
    shutil.copy(FORMATS / f"{name}.{index}", Catalog.at(None, None).index_paths(file)[-1])
    for module in (array_record, tfrecord) if index == "rioidx" else ():
        monkeypatch.delattr(module, "scan")
    assert ids(rio.RecordDataset(path, ID)) == list(range(40))


def loader_for(case):
    streams = [rio.IterableRecordDataset(V1 / kind, ID, shuffle=True, **case["options"]) for kind in case["sources"]]
    return rio.RecordLoader(rio.mix(streams, [3, 1], epoch_size=50, seed=2) if len(streams) > 1 else streams[0], 4)


@pytest.mark.parametrize(
    "case",
    [case for folder in (V1, V2) for case in json.loads((folder / "loaders.json").read_text())],
    ids=lambda case: f"{'+'.join(case['sources'])}-{case['state']['version']}",
)
def test_a_seed_keeps_its_order_and_a_state_its_place(case):
    loader = loader_for(case)
    assert ids(loader) == case["epoch 0"]
    loader.load_state_dict(case["state"])
    assert ids(loader) == case["after the state"]


def test_large_permutations_and_augmentation_seeds_stay():
    order, placement = Order(10**9, 7, True, "pad"), Placement(3, 8)
    blocks = order.in_blocks(650, DEFAULT_WINDOW_BYTES)
    seeds = rio.IterableRecordDataset(V1 / "plain", ID, seed=1, transform={"id": lambda _: torch.initial_seed()})
    plan = split_feature(rio.Image(), v2.Compose([v2.RandomResizedCrop(8), v2.RandomHorizontalFlip()])).plan
    crop = plan.recipes[0].operations.parts
    found = {
        "global": order.share(2, (), placement).slots(np.arange(8))[0].tolist(),
        "block": next(blocks.share(2, ((5, 1000),), placement).windows()).indexes[:8].tolist(),
        "transform seeds": [sample["id"] for sample in seeds][:4],
        "crops": plan_crops(np.array([[375, 500]] * 2), crop, np.array([1, 2], np.uint64)).table().tolist(),
    }
    assert found == json.loads((V1 / "vectors.json").read_text())


def derived_loader(kind, order, **options):
    stream = rio.IterableRecordDataset(
        DERIVED / "lists", {"id": rio.Int64((None,))}, shuffle=True, seed=5, order=order, shuffle_window=6000, **options
    )
    if kind in ("steps", "clips"):
        return rio.RecordLoader(rio.steps(stream, {"id": rio.Step("id")}, per_record=2 if kind == "clips" else None), 4)
    return rio.RecordLoader(rio.pack(stream, "id", 12, eos=0, split=kind == "split"), 4)


@pytest.mark.parametrize(
    "case", json.loads((DERIVED / "loaders.json").read_text()), ids=lambda case: "-".join(case["of"])
)
def test_steps_and_rows_keep_their_order_and_a_state_its_place(case):
    loader = derived_loader(*case["of"])
    assert ids(loader) == case["epoch 0"]
    loader.load_state_dict(case["state"])
    assert ids(loader) == case["after the state"]


@pytest.mark.parametrize("kind", ["steps", "split"])
def test_feature_tables_open_with_no_scan(tmp_path, monkeypatch, kind):
    expected = ids(derived_loader(kind, "global", index_dir=tmp_path))
    table, *parts = sorted(tmp_path.glob("*.riofeature"), key=lambda path: len(path.name))
    for part in parts:
        part.unlink()
    shutil.copy(DERIVED / f"{kind}.riofeature", table)
    monkeypatch.delattr(FeatureTables, "_parts")
    assert ids(derived_loader(kind, "global", index_dir=tmp_path)) == expected


def test_large_packings_stay():
    lengths = (np.arange(1_200_000) ** 2 % 3001).__getitem__
    rows = np.array([0, 54_321, 800_000])
    found = {
        "split": EndToEnd(lengths, 1_200_000, 2048, 7, scattered=True).segments(rows),
        "whole": BestFit(lengths, 1_200_000, 2048).segments(rows, 7) if _native.records else None,
    }
    for name, expected in json.loads((DERIVED / "vectors.json").read_text()).items():
        assert found[name] is None or [part.tolist() for part in found[name]] == expected


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_digest_still_tells_a_touch_from_an_edit(tmp_path, monkeypatch, kind):
    path = shutil.copy(V1 / kind, tmp_path)
    shutil.copy(V2 / f"{kind}.rioidx", tmp_path / f".{kind}.rioidx")
    with monkeypatch.context() as patch:
        for container in CONTAINERS.values():
            patch.delattr(container, "scan")
        dataset = rio.RecordDataset(path, ID)
    os.utime(path, (1, 1))
    assert ids(dataset) == list(range(40))


@pytest.mark.parametrize(
    ("name", "message"), [("key.token.journal", "interrupted"), ("key.unfinished", "not all there")]
)
def test_a_journal_of_version_1_is_understood(tmp_path, name, message):
    rio.convert_samples([b"x"], tmp_path / "a-%d")
    (tmp_path / ".torchrec-io").mkdir()
    (tmp_path / ".torchrec-io" / name).write_text('{"version": 1, "pattern": "a-%d", "moves": {}, "removals": ["a-0"]}')
    with pytest.raises(rio.RecordError, match=message):
        rio.RecordDataset(tmp_path)


@pytest.mark.parametrize("case", json.loads((FIXTURES / "mixes-v1" / "loaders.json").read_text()))
def test_a_mix_whose_sources_started_afresh_finishes_its_epoch_as_saved(case):
    streams = [rio.IterableRecordDataset(V1 / kind, ID, shuffle=True, rank=1, world_size=3) for kind in case["sources"]]
    loader = rio.RecordLoader(rio.mix(streams, [3, 1], epoch_size=case["epoch_size"], seed=2), 4)
    assert ids(islice(loader, 20)) == case["epoch 0"]
    loader.load_state_dict(case["state"])
    assert ids(islice(loader, 20)) == case["after the state"]


@pytest.mark.parametrize("case", json.loads((SHARDS / "loaders.json").read_text()))
def test_shard_order_and_dealt_blocks_keep_their_order_and_a_state_its_place(case):
    stream = rio.IterableRecordDataset(SHARDS, ID, shuffle_window=3000, rank=1, world_size=2, **case["options"])
    loader = rio.RecordLoader(stream, 4)
    assert ids(loader) == case["epoch 0"]
    loader.load_state_dict(case["state"])
    assert ids(loader) == case["after the state"]


def test_tables_beside_their_shards_open_with_no_scan(monkeypatch):
    monkeypatch.delattr(ShardTables, "_build")
    assert rio.RecordDataset(SHARDS, ID).lengths("id").tolist() == [1] * 49
