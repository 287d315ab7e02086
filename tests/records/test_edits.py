"""A shard with a new version is the same only if its records' checksums are. And what is cached of it stays private."""

import gzip
import os
import random
import shutil
import stat

import pytest
from support import ID, KINDS, ids, write

import torchrec_io as rio
from torchrec_io.cli.main import main
from torchrec_io.formats import tfrecord
from torchrec_io.storage.files import MemorySource, content_sample

UNCOMPRESSED = ["plain", "mxnet", "chunked"]


def records(edited=False):
    """The edit is far from both ends and the middle."""
    return [{"id": 1000 + (n ^ 1 if edited and 100 <= n < 120 else n), "x": bytes(300)} for n in range(600)]


def numbers(edited=False):
    return [record["id"] for record in records(edited)]


def content(tmp_path, kind, edited):
    return write(tmp_path / "other" / "a", records(edited), overwrite=True, **KINDS[kind]).read_bytes()


def replace(path, data, how):
    before = path.stat()
    if how == "new inode":
        path.unlink()
    with path.open("r+b" if path.exists() else "wb") as file:
        file.write(data)
    if how != "in place":
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("how", ["in place", "time set back", "new inode"])
@pytest.mark.parametrize("kind", UNCOMPRESSED)
def test_an_edit_is_an_error_in_a_run_and_new_data_in_the_next(tmp_path, kind, how):
    path = write(tmp_path / "a", records(), **KINDS[kind])
    old, new = path.read_bytes(), content(tmp_path, kind, edited=True)
    assert kind == "chunked" or content_sample(MemorySource(old)) == content_sample(MemorySource(new))
    loader = rio.RecordLoader(rio.IterableRecordDataset(path, ID, on_error="skip"), 50)
    state = loader.state_dict()
    replace(path, new, how)
    with pytest.raises(rio.FileChangedError):
        list(loader)
    loader = rio.RecordLoader(rio.IterableRecordDataset(path, ID), 50)
    assert ids(loader) == numbers(edited=True)
    with pytest.raises(rio.StateError, match="other data"):
        loader.load_state_dict(state)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("how", ["in place", "new inode"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_same_bytes_written_again_read_on(tmp_path, kind, how):
    path = write(tmp_path / "a", records(), **KINDS[kind])
    opened, used = (rio.RecordDataset(path, ID) for _ in range(2))
    used[0]
    replace(path, path.read_bytes(), how)
    assert opened.column("id").tolist() == used.column("id").tolist() == numbers()


def test_a_touched_shard_is_scanned_once_for_all_its_readers(tmp_path, monkeypatch):
    path, scans, scan = write(tmp_path / "a", records(), compression="gzip"), [], tfrecord.scan
    datasets = [rio.RecordDataset(path, ID) for _ in range(3)]
    monkeypatch.setattr(tfrecord, "scan", lambda *arguments: scans.append(1) or scan(*arguments))
    os.utime(path, (1, 1))
    assert [int(dataset[5]["id"]) for dataset in (*datasets, rio.RecordDataset(path, ID))] == [1005] * 4
    assert len(scans) == 1


@pytest.mark.parametrize("sizes", [[3_000_000, 5, 70_000, 3_000_000], [0] * 70_000])
@pytest.mark.parametrize("kind", KINDS)
def test_the_writer_and_the_scan_agree_on_the_digest(tmp_path, kind, sizes):
    path = write(tmp_path / "a", [bytes([7]) * size for size in sizes], **KINDS[kind])
    written, scanned = (rio.RecordDataset(path, bytes, index_dir=own) for own in (None, tmp_path / "new"))
    assert written._shard_set.facts[0].digest == scanned._shard_set.facts[0].digest != ""


@pytest.mark.parametrize("has_cache", [False, True])
def test_an_index_beside_serves_a_copy_and_not_an_edit(tmp_path, cache, monkeypatch, has_cache):
    payloads = [bytes(200 + n % 50) for n in range(600)]
    path = write(tmp_path / "data" / "a", payloads)
    main(["index", str(path), "--beside"])
    with monkeypatch.context() as patch:
        patch.delattr(tfrecord, "scan")
        assert list(rio.RecordDataset(shutil.copytree(path.parent, tmp_path / "copy"), bytes)) == payloads
    payloads[100:150] = payloads[100:150][::-1]
    replace(path, write(tmp_path / "b", payloads).read_bytes(), "time set back" if has_cache else "in place")
    if not has_cache:
        shutil.rmtree(cache)
    assert list(rio.RecordDataset(path, bytes)) == payloads


@pytest.mark.parametrize("kind", ["plain", "mxnet"])
def test_a_shard_that_is_shorter_than_its_index_beside_is_refused(tmp_path, cache, kind):
    path = write(tmp_path / "a.rec", records(), **KINDS[kind])
    main(["index", str(path), "--beside"])
    (tmp_path / "a.idx").unlink(missing_ok=True)
    os.truncate(path, path.stat().st_size // 2)
    shutil.rmtree(cache)
    with pytest.raises(rio.CorruptRecordError, match=r"300 of the 600 records.*\.a\.rec\.rioidx"):
        rio.RecordDataset(path, ID)


def test_fewer_records_of_other_data_are_a_new_shard(tmp_path):
    path = write(tmp_path / "a", records())
    path.write_bytes(write(tmp_path / "b", records()[300:]).read_bytes())
    assert ids(rio.RecordDataset(path, ID)) == numbers()[300:]


@pytest.mark.parametrize("filler", [b"\0", b"\xff", None])
@pytest.mark.parametrize("kind", ["chunked", "chunked-snappy", "chunked-gzip"])
def test_damage_to_a_chunks_header_invents_no_records(tmp_path, kind, filler):
    noise = random.Random(0)
    chunk = write(tmp_path / "one", [noise.randbytes(200) for _ in range(100)], **KINDS[kind]).read_bytes()
    for start in range(0, 20, 2):
        damage = filler * 512 if filler else noise.randbytes(512)
        (tmp_path / str(start)).write_bytes(chunk + chunk[:start] + damage + chunk[start + 512 :] + chunk)
        assert 200 < len(rio.IterableRecordDataset(tmp_path / str(start), bytes, on_error="skip")) <= 300


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "expected"),
    [(0o600, 0o755, 0o600), (0o644, 0o700, 0o600), (0o640, 0o750, 0o640), (0o644, 0o755, 0o644)],
)
def test_cached_files_are_no_more_readable_than_their_shard(tmp_path, file_mode, folder_mode, expected):
    path = tmp_path / "data" / "a.gz"
    path.parent.mkdir()
    path.write_bytes(gzip.compress(write(tmp_path / "plain", records()).read_bytes()))
    path.chmod(file_mode)
    path.parent.chmod(folder_mode)
    before = os.umask(0o022)
    try:
        rio.RecordDataset(path, ID, index_dir=tmp_path / "indexes").lengths("id")
        main(["index", str(path), "--beside"])
    finally:
        os.umask(before)
    modes = {file.suffix: stat.S_IMODE(file.stat().st_mode) for file in (tmp_path / "indexes").iterdir()}
    assert modes == dict.fromkeys([".rioidx", ".riotable", ".riofeature"], expected)
    assert stat.S_IMODE((path.parent / ".a.gz.rioidx").stat().st_mode) == file_mode


def test_verify_replaces_a_copied_index_that_an_edit_has_made_wrong(tmp_path):
    payloads = [bytes(200 + n % 50) for n in range(600)]
    write(tmp_path / "data" / "a", payloads), write(tmp_path / "data" / "b", [b""])
    main(["index", str(tmp_path / "data"), "--beside"])
    copy = shutil.copytree(tmp_path / "data", tmp_path / "copy")
    payloads[100:150] = payloads[100:150][::-1]
    replace(copy / "a", write(tmp_path / "edited", payloads).read_bytes(), "in place")
    with pytest.raises(rio.CorruptRecordError, match="verify"):
        list(rio.RecordDataset(copy, bytes))
    assert main(["verify", str(copy)]) == 0
    assert list(rio.RecordDataset(copy, bytes)) == [*payloads, b""]
