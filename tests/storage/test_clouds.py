"""GCS, Azure and the Hub, against stand-ins. Every client is given an endpoint on loopback, and made-up credentials."""

import types

import fsspec.config
import pytest
from cloud_stand_ins import Cloud
from support import ID, ids, run
from torch.utils.data import ConcatDataset, DataLoader

import torchrec_io as rio
from torchrec_io.formats import tfrecord
from torchrec_io.storage.files import object_identity
from torchrec_io.storage.remote import azure, choosing, retry
from torchrec_io.storage.remote.clients import FsspecClient

STORES = ["gcs", "azure", "hub"]


@pytest.fixture
def cloud(monkeypatch, numbered):
    for name, value in {
        "NO_GCE_CHECK": "true",
        "no_proxy": "127.0.0.1,localhost",
    }.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(retry, "_FIRST_WAIT", 0.001)
    with Cloud() as server:
        server.objects = {f"data/{file.name}": file.read_bytes() for file in sorted(numbered([30] * 5).iterdir())}
        yield server


def dataset_in(cloud, store, name="", kind=rio.RecordDataset, **options):
    folder, storage_options = cloud.folder_and_options(store)
    return kind(folder + name, ID, storage_options=storage_options, **options)


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_read_every_store_while_requests_fail(cloud, context):
    cloud.fault_rate = 0.05
    datasets = [dataset_in(cloud, store, "/part-*") for store in STORES]
    loader = DataLoader(ConcatDataset(datasets), 2, num_workers=1, multiprocessing_context=context, timeout=120)
    assert ids(loader) == list(range(150)) * 3
    assert set(cloud.injected) == set(cloud.faults)


@pytest.mark.parametrize("store", STORES)
def test_an_indexed_epoch_makes_one_request_for_each_range(cloud, store):
    stream = dataset_in(cloud, store, kind=rio.IterableRecordDataset, shuffle=True)
    assert len(stream) == 150
    assert len([request for request in cloud.requests if request.startswith("/api")]) <= 5
    cloud.requests.clear()
    assert sorted(ids(rio.RecordLoader(stream, 16))) == list(range(150))
    assert len(cloud.requests) == 5


@pytest.mark.parametrize("store", STORES)
def test_statuses_are_named(cloud, store, monkeypatch):
    dataset = dataset_in(cloud, store, "/part-00000")
    with pytest.raises(FileNotFoundError, match="part-9"):
        dataset_in(cloud, store, "/part-9")
    monkeypatch.setenv("TORCHREC_IO_RETRIES", "2")
    cloud.fault_rate = 1
    for status, error, message in (
        (403, PermissionError, "denied"),
        (429, OSError, "429.*3 attempts"),
        (503, OSError, "503.*3 attempts"),
    ):
        cloud.faults = [status]
        with pytest.raises(error, match=message):
            dataset[0]


@pytest.mark.parametrize("store", STORES)
def test_a_changed_object_is_an_error_or_is_read_as_it_was(cloud, store):
    cloud.may_list = False
    dataset = dataset_in(cloud, store, "/part-00001")
    cloud.objects["data/part-00001"] = cloud.objects["data/part-00002"]
    if store == "hub":
        assert dataset[0]["id"] == 30
    else:
        with pytest.raises(rio.CorruptRecordError, match="changed"):
            dataset[0]


def test_what_cannot_work_is_refused_by_name(cloud):
    cloud.encoding = "gzip"
    with pytest.raises(rio.RecordError, match="Content-Encoding: gzip"):
        dataset_in(cloud, "gcs", "/part-00000")
    with pytest.raises(rio.RecordError, match="simplecache"):
        rio.RecordDataset(f"simplecache::{cloud.url}/a")
    assert object_identity("abfs://one@me.example/a") != object_identity("abfs://two@me.example/a")


def test_new_processes_are_kept_to_loopback_too():
    shown = run("-c", "import socket; print(socket.getaddrinfo.__name__, socket.socket.connect.__name__)").stdout
    assert shown.split() == ["checked_look_up", "checked_connect"]


def test_requester_pays_is_taken_from_fsspecs_configuration(cloud, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gs", {"requester_pays": "my-project"})
    assert dataset_in(cloud, "gcs", "/part-00001")[0]["id"] == 30
    assert cloud.payers == {"my-project"}


@pytest.mark.parametrize("store", ["gcs", "azure"])
def test_the_same_bytes_uploaded_again_read_on(cloud, store):
    dataset = dataset_in(cloud, store)
    cloud.salt = b"again"
    assert dataset.column("id").tolist() == list(range(150))


def test_a_commit_to_the_hub_keeps_the_indexes_of_the_files_that_it_left(cloud, monkeypatch):
    dataset_in(cloud, "hub")
    cloud.salt = b"a new commit"
    monkeypatch.setattr(choosing, "_clients", {})
    monkeypatch.delattr(tfrecord, "scan")
    assert dataset_in(cloud, "hub")[149]["id"] == 149


@pytest.mark.parametrize(
    ("store", "advice"), [("gcs", "'token': 'anon'"), ("azure", "'anon': True"), ("hub", "HF_TOKEN")]
)
def test_a_denial_gives_its_own_stores_advice(cloud, store, advice):
    cloud.faults, cloud.fault_rate = [403], 1
    with pytest.raises(PermissionError, match=advice):
        dataset_in(cloud, store, "/part-00000")


def test_a_token_that_fails_to_renew_once_is_asked_for_again(cloud, monkeypatch):
    from gcsfs.credentials import GoogleCredentials
    from gcsfs.retry import HttpError

    dataset, failures = dataset_in(cloud, "gcs"), [HttpError({"code": 401, "message": "Invalid Credentials"})]

    def renew(*_):
        if failures:
            raise failures.pop()

    monkeypatch.setattr(GoogleCredentials, "maybe_refresh", renew)
    assert dataset[0]["id"] == 0
    assert not failures


def test_a_copy_within_azure_is_waited_for(monkeypatch):
    statuses = ["pending", "pending", "success", "pending", "failed"]

    def properties(**_):
        return types.SimpleNamespace(copy=types.SimpleNamespace(status=statuses.pop(0), status_description=""))

    client = azure.AzureClient("az://box/a", {})
    monkeypatch.setattr(azure, "pause", lambda _: None)
    monkeypatch.setattr(FsspecClient, "copy", lambda *_: None)
    monkeypatch.setattr(client, "_blob", lambda _: types.SimpleNamespace(get_blob_properties=properties))
    monkeypatch.setattr(client, "_run", lambda work, **options: work(**options))
    client.copy("az://box/a", "az://box/b")
    assert len(statuses) == 2
    with pytest.raises(OSError, match="failed"):
        client.copy("az://box/a", "az://box/b")
