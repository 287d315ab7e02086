import itertools
import json
import logging
import signal
import traceback
import uuid

import fsspec.config
import pytest
from object_store import FAULTS, Proxy, s3_client, s3_server, storage_options
from support import ID, KINDS, ids, run, write
from torchdata.stateful_dataloader import StatefulDataLoader

import torchrec_io as rio
from torchrec_io.cli.main import main
from torchrec_io.storage.remote import choosing, retry


@pytest.fixture(scope="module")
def server():
    with s3_server() as port:
        yield port


class Bucket:
    def __init__(self, port, proxy):
        self.name, self.client, self.proxy = uuid.uuid4().hex, s3_client(port), proxy
        self.client.create_bucket(Bucket=self.name)
        self.s3, self.http = f"s3://{self.name}", f"http://127.0.0.1:{proxy.port}/{self.name}"
        self.options = {"storage_options": storage_options(proxy.port)}

    def upload(self, folder, prefix="data"):
        for file in folder.iterdir():
            self.client.put_object(
                Bucket=self.name, Key=f"{prefix}/{file.name}", Body=file.read_bytes(), ACL="public-read"
            )
        return folder

    def stream(self, source=None, features=ID, **options):
        return rio.IterableRecordDataset(source or f"{self.s3}/data", features, **self.options, **options)


@pytest.fixture
def bucket(server, monkeypatch):
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
        "TORCHREC_IO_TIMEOUT": "20",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(retry, "_FIRST_WAIT", 0.001)
    with Proxy(server) as proxy:
        yield Bucket(server, proxy)


def test_urls_as_sources_with_paged_listings(bucket, numbered):
    bucket.upload(numbered([2] * 7, "gzip"))
    bucket.proxy.page_size = 2
    patterns = ["data", "data/", "data/part-*", "*/part-0000?", "**/part*", "data/part-{00000..00006}"]
    for source in (*(f"{bucket.s3}/{pattern}" for pattern in patterns), f"{bucket.http}/{patterns[-1]}"):
        assert ids(bucket.stream(source)) == list(range(14)), source


@pytest.mark.parametrize("kind", KINDS)
def test_urls_as_writer_targets(bucket, kind):
    write(
        f"{bucket.s3}/out/%d",
        [{"id": number} for number in range(5)],
        records_per_shard=3,
        **KINDS[kind],
        **bucket.options,
    )
    assert rio.RecordDataset(f"{bucket.s3}/out", ID, **bucket.options)[4]["id"] == 4
    with pytest.raises(FileExistsError):
        rio.RecordWriter(f"{bucket.s3}/out/%d", **bucket.options)


def test_any_fsspec_store():
    folder = f"memory://{uuid.uuid4().hex}"
    write(f"{folder}/%d", [{"id": number} for number in range(5)], records_per_shard=3)
    assert ids(rio.IterableRecordDataset(f"{folder}/*", ID)) == list(range(5))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_make_their_own_clients(bucket, numbered, context):
    bucket.upload(numbered([9, 14]))
    loader = StatefulDataLoader(bucket.stream(shuffle=True), 4, num_workers=2, multiprocessing_context=context)
    assert ids(loader) == ids(rio.RecordLoader(bucket.stream(shuffle=True), 4))


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_with_failing_requests_two_ranks_get_the_batches_of_local_disk(bucket, numbered, monkeypatch, scheme):
    local, options = (
        bucket.upload(numbered([1500, 0, 1000], padding=300)),
        {"shuffle": True, "order": "block", "shuffle_window": 30_000, "world_size": 2},
    )
    monkeypatch.setenv("TORCHREC_IO_TIMEOUT", "1")
    bucket.proxy.fault_rate = 0.05
    for rank in (0, 1):
        remote = bucket.stream(f"{getattr(bucket, scheme)}/data/part-0000{{0..2}}", bytes, rank=rank, **options)
        assert list(rio.RecordLoader(remote, 8)) == list(
            rio.RecordLoader(rio.IterableRecordDataset(local, bytes, rank=rank, **options), 8)
        )
    assert set(bucket.proxy.injected) == set(FAULTS)


def test_a_shuffled_epoch_takes_few_requests_and_an_index_beside_saves_the_scan(bucket, numbered, tmp_path):
    size = sum(file.stat().st_size for file in bucket.upload(numbered([500, 500], padding=10_000)).iterdir())
    assert (
        main(
            [
                "index",
                f"{bucket.s3}/data",
                "--beside",
                "--storage-options",
                json.dumps(bucket.options["storage_options"]),
            ]
        )
        == 0
    )
    bucket.proxy.requests.clear()
    assert sorted(ids(rio.RecordLoader(bucket.stream(shuffle=True, index_dir=tmp_path), 64))) == list(range(1000))
    assert len(bucket.proxy.requests) < 30
    assert size <= bucket.proxy.bytes_served < 1.05 * size


def test_the_disk_cache_serves_a_second_epoch_heals_and_keeps_its_cap(bucket, numbered, cache, monkeypatch):
    bucket.upload(numbered([200], padding=10_000))
    monkeypatch.setenv("TORCHREC_IO_DATA_CACHE_BYTES", "1e8")
    loader = rio.RecordLoader(bucket.stream(shuffle=True), 64)
    assert len(loader) == 4
    bucket.proxy.requests.clear()
    assert sorted(ids(loader)) == sorted(ids(loader)) == list(range(200))
    assert not bucket.proxy.requests
    pages = sorted(cache.glob("pages/*.page"))
    pages[1].write_bytes(pages[2].read_bytes())
    pages[3].write_bytes(b"")
    monkeypatch.setenv("TORCHREC_IO_DATA_CACHE_BYTES", "1e6")
    assert sorted(ids(bucket.stream())) == list(range(200))
    assert 0 < sum(page.stat().st_size for page in cache.glob("pages/*.page")) <= 1e6


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_lasting_faults_name_their_cause(bucket, numbered, monkeypatch, scheme):
    bucket.upload(numbered([5]))
    path, proxy = f"{getattr(bucket, scheme)}/data/part-00000", bucket.proxy
    stream = bucket.stream(path, on_error="skip")
    assert len(stream) == 5
    with pytest.raises(FileNotFoundError, match="part-00000x"):
        bucket.stream(path + "x")
    monkeypatch.setenv("TORCHREC_IO_RETRIES", "2")
    for fault, error, message, attempts in (
        ("deny", PermissionError, "denied", 1),
        ("throttle", OSError, "503.*3 attempts", 3),
        ("no range", rio.RecordError, "ignores Range", 1),
    ):
        proxy.faults, proxy.fault_rate, proxy.injected = [fault], 1, []
        with pytest.raises(error, match=message):
            list(stream.select([1]))
        assert len(proxy.injected) == attempts
    proxy.fault_rate = 0
    bucket.upload(numbered([5], first=10))
    with pytest.raises(rio.CorruptRecordError, match="changed"):
        list(stream)
    assert ids(bucket.stream(path)) == [10, 11, 12, 13, 14]


def test_secrets_reach_no_error_log_index_or_state(bucket, numbered, cache, caplog, monkeypatch):
    bucket.upload(numbered([5]))
    monkeypatch.setenv("TORCHREC_IO_RETRIES", "1")
    caplog.set_level(logging.DEBUG)
    secret = "s3cr3t"
    stream = bucket.stream(f"{bucket.http}/data/part-00000?token={secret}".replace("//", f"//me:{secret}@"))
    written = [json.dumps(rio.RecordLoader(stream, 2).state_dict()), repr(stream.shards)]
    for fault in ("deny", "reset", "short"):
        bucket.proxy.faults, bucket.proxy.fault_rate = [fault], 1
        with pytest.raises(OSError) as caught:
            list(stream)
        written += traceback.format_exception(caught.value)
    written += [caplog.text, *(f"{file.name}{file.read_bytes()}" for file in cache.iterdir())]
    assert "Trying" in caplog.text
    assert secret not in "".join(written)


def test_the_server_that_is_not_there_is_named(bucket, monkeypatch):
    monkeypatch.setenv("TORCHREC_IO_RETRIES", "1")
    bucket.proxy.__exit__()
    with pytest.raises(OSError, match=r"data/a failed .*2 attempts"):
        bucket.stream(f"{bucket.http}/data/a")


KILLED_AT_A_WRITE = """
import os, signal, sys
from torchrec_io.cli.main import main
left = int(sys.argv[1])
def die_in_turn(event, arguments):
    global left
    if event in ("os.rename", "os.link") and not (left := left - 1):
        os.truncate(arguments[0], os.path.getsize(arguments[0]) // 2)
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(die_in_turn)
main(["convert", *sys.argv[2:]])
"""


def test_a_kill_at_any_write_leaves_nothing_that_is_trusted_wrongly(bucket, numbered, tmp_path, monkeypatch):
    """The conversion fills the data cache, indexes, and writes shards."""
    bucket.upload(numbered([30], "gzip", padding=10_000))
    source = f"{bucket.http}/data/part-00000"
    monkeypatch.setenv("TORCHREC_IO_DATA_CACHE_BYTES", "1e8")
    for write_number in range(1, 30):
        monkeypatch.setenv("TORCHREC_IO_CACHE", str(tmp_path / f"cache{write_number}"))
        out = tmp_path / f"out{write_number}"
        done = run("-c", KILLED_AT_A_WRITE, write_number, source, out / "%d", "--records-per-shard=15", check=False)
        assert ids(bucket.stream(source)) == list(range(30))
        is_refused = any(out.glob(".torchrec-io/*.journal"))
        for shard in [] if is_refused else out.glob("[0-9]"):
            assert ids(rio.RecordDataset(shard, ID)) == list(range(15 * int(shard.name), 15 * int(shard.name) + 15))
        if done.returncode != -signal.SIGKILL:
            break
    assert done.returncode == 0
    assert write_number > 7


def test_steps_and_rows_from_a_bucket_resume_on_local_files(bucket, tmp_path):
    write(tmp_path / "data/a", [{"id": list(range(10 * n + 1, 10 * n + 11))} for n in range(30)])
    bucket.upload(tmp_path / "data")
    features = {"id": rio.Int64((None,))}
    for derive in (lambda stream: rio.steps(stream, {"id": rio.Step("id")}), lambda stream: rio.pack(stream, "id", 6)):
        remote = rio.RecordLoader(derive(bucket.stream(features=features, shuffle=True)), 4)
        local = rio.RecordLoader(derive(rio.IterableRecordDataset(tmp_path / "data", features, shuffle=True)), 4)
        seen = ids(itertools.islice(remote, 5))
        local.load_state_dict(remote.state_dict())
        assert sorted(seen + ids(local)) == list(range(1, 301))


def test_ranks_share_the_indexing_of_a_bucket_through_an_index_dir_in_another(bucket, numbered, tmp_path, monkeypatch):
    size = sum(file.stat().st_size for file in bucket.upload(numbered([100] * 3, padding=10_000)).iterdir())
    options = [
        "--index-dir",
        f"{bucket.s3}/indexes",
        "--storage-options",
        json.dumps(bucket.options["storage_options"]),
    ]
    for rank in range(2):
        with monkeypatch.context() as job:
            for name, value in {"RANK": rank, "WORLD_SIZE": 2, "TORCHREC_IO_CACHE": tmp_path / str(rank)}.items():
                job.setenv(name, str(value))
            assert main(["index", f"{bucket.s3}/data", *options]) == 0
        assert len(list((tmp_path / str(rank)).glob("*.rioidx"))) == 2 - rank
    bucket.proxy.requests.clear()
    assert bucket.stream(index_dir=f"{bucket.s3}/indexes").num_records == 300
    assert bucket.proxy.bytes_served < size / 20
    with pytest.raises(rio.RecordError, match="versionId"):
        bucket.stream(f"{bucket.s3}/data/part-00000?versionId=1")


def test_s3_is_listed_by_prefix_and_with_the_sites_settings(bucket, numbered, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"user_agent_extra": "site"}})
    monkeypatch.setattr(choosing, "_clients", {})
    bucket.upload(numbered([1] * 20))
    bucket.proxy.page_size = 1
    for name in ("part-00003", "part-00004*"):
        bucket.proxy.requests.clear()
        assert len(bucket.stream(f"{bucket.s3}/data/{name}")) == 1
        assert len(bucket.proxy.requests) < 20
    [client] = choosing._clients.values()
    assert client._fs.config_kwargs.keys() >= {"user_agent_extra", "retries"}
