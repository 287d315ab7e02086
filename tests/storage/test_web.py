"""HTTP servers as they really are, on loopback."""

import email.utils
import gzip
import itertools
import random
import re
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support import ID, id_frames, ids, write

import torchrec_io as rio
from torchrec_io.storage.files import object_identity
from torchrec_io.storage.remote import choosing, retry

FRAMES = id_frames(90)


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def setup(self):
        super().setup()
        self.server.connections += 1

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.server.bytes_sent += len(body)
        self.wfile.write(body)

    def do_GET(self):
        server, data = self.server, self.server.objects.get(self.path)
        server.logins.append(self.headers.get("Authorization"))
        if server.replies and (reply := server.replies.pop(0)):
            return self.answer(reply[0], **reply[1])
        if not isinstance(data, bytes):
            return (
                self.answer(302, Location=data) if isinstance(data, str) else self.answer(data or 404, Retry_After=30)
            )
        first, last = map(int, re.findall(r"\d+", self.headers["Range"] or "0-99999"))
        if not (body := data[first : last + 1][: server.most_bytes]):
            return self.answer(416)
        sent = f"bytes {first}-{first + len(body) - 1}/{len(data) if server.states_size else '*'}"
        self.answer(206, body, Content_Range=sent, **next(server.versions))


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    servers = []

    def start(objects, most_bytes=None, states_size=True, versions=({"ETag": "1"},)):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        vars(server).update(objects=objects, most_bytes=most_bytes, states_size=states_size, logins=[], replies=[])
        server.versions, server.connections, server.bytes_sent = itertools.cycle(versions), 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize(
    "habit",
    [{}, {"most_bytes": 100}, {"states_size": False}, {"versions": [{"ETag": "a"}, {"ETag": "b"}]}, {"versions": [{}]}],
)
def test_each_kind_of_server_is_read_over_one_connection_and_a_new_object_is_seen(serve, monkeypatch, habit):
    monkeypatch.setenv("TORCHREC_IO_TIMEOUT", "9.5")
    monkeypatch.setenv("TORCHREC_IO_DATA_CACHE_BYTES", "1e8" if habit.get("versions") == [{}] else "0")
    server = serve({"/a": b"".join(FRAMES[:40])}, **habit)
    dataset = rio.RecordDataset(f"{server.url}/a", ID)
    assert [int(dataset[number]["id"]) for number in range(40)] == list(range(40))
    assert server.connections <= 3  # other tools' indexes are looked for in parallel
    server.objects["/a"] = b"".join(FRAMES[40:80])
    if habit.get("versions") != [{}]:
        server.versions = itertools.repeat({"ETag": "new"})
        with pytest.raises(rio.CorruptRecordError, match="changed"):
            dataset[0]
    assert ids(rio.IterableRecordDataset(f"{server.url}/a", ID)) == list(range(40, 80))


def test_a_query_picks_the_object_and_a_signature_does_not(serve, monkeypatch):
    monkeypatch.setenv("TORCHREC_IO_DATA_CACHE_BYTES", "1e8")
    server = serve({f"/get?shard={n}": b"".join(FRAMES[10 * n :][:10]) for n in (1, 2)})
    stream = rio.IterableRecordDataset([server.url + path for path in server.objects], ID)
    assert ids(stream) == ids(stream) == list(range(10, 30))
    assert object_identity("https://a/b?X-Amz-Signature=1&n=1") == object_identity("https://a/b?n=1&X-Amz-Signature=2")


def test_a_login_follows_a_redirect_only_within_its_origin(serve):
    other = serve({"/c": b"".join(FRAMES)})
    first = serve({"/a": "/b", "/b": f"{other.url}/c"})
    dataset = rio.RecordDataset(f"{first.url}/a", ID, storage_options={"headers": {"Authorization": "Bearer x"}})
    assert dataset[3]["id"] == 3
    assert set(first.logins) == {"Bearer x"}
    assert set(other.logins) == {None}


def test_large_records_are_indexed_by_their_headers(serve, tmp_path):
    data = write(tmp_path / "a", [bytes(5_000_000)] * 8).read_bytes()
    server = serve({"/a": data})
    assert len(rio.RecordDataset(f"{server.url}/a", bytes)) == 8
    assert server.bytes_sent < 0.05 * len(data)


INDEX_UNTIL_CTRL_C = """
import signal, sys
from torchrec_io.cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
sys.exit(main(["index", *sys.argv[1:]]))
"""


@pytest.mark.timeout(100)
def test_ctrl_c_does_not_wait_for_retries(serve):
    server = serve({"/a": 503, "/b": 503})
    with subprocess.Popen([sys.executable, "-c", INDEX_UNTIL_CTRL_C, f"{server.url}/a", f"{server.url}/b"]) as process:
        try:
            while not server.logins:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert process.wait() != 0
            assert len(server.logins) <= 2
        finally:
            process.kill()


@pytest.fixture
def waits(monkeypatch):
    found = []
    monkeypatch.setattr(retry, "pause", found.append)
    monkeypatch.setattr(choosing, "_clients", {})
    return found


@pytest.mark.parametrize("status", [200, 202, 204, 416])
def test_one_empty_reply_drops_no_shard(serve, waits, status):
    server = serve({"/a": b"".join(FRAMES)})
    server.replies = [(status, {})]
    assert len(rio.RecordDataset(f"{server.url}/a", ID)) == 90


def test_a_wait_that_the_server_asks_for_is_kept(serve, waits):
    server, date = serve({"/a": b"".join(FRAMES)}), email.utils.formatdate(time.time() + 100, usegmt=True)
    server.replies = [
        (503, {"Retry_After": date}),
        (429, {"RateLimit": '"api";r=0;t=280'}),
        (503, {"Retry_After": "soon"}),
    ]
    assert len(rio.RecordDataset(f"{server.url}/a", ID)) == 90
    assert 30 < waits[0] <= 100
    assert waits[1] == 280
    assert waits[2] < 1


@pytest.mark.parametrize("variable", [None, "https_proxy", "all_proxy"])
def test_a_cut_handshake_and_a_proxys_503_are_tried_again(serve, waits, monkeypatch, variable):
    server = serve({})
    monkeypatch.setenv("TORCHREC_IO_RETRIES", "2")
    if variable:
        monkeypatch.setattr(Handler, "do_CONNECT", lambda self: self.answer(503), raising=False)
        for name in ("no_proxy", "NO_PROXY", "https_proxy", "HTTPS_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(variable, server.url)
    else:
        monkeypatch.setattr(Handler, "handle", lambda self: self.request.recv(1 << 16))
    with pytest.raises(OSError, match="HTTP 503.* 3 attempts" if variable else "SSL.* 3 attempts"):
        rio.RecordDataset(f"{server.url.replace('http', 'https')}/a", ID)


def padded(tmp_path, edited=False):
    noise = random.Random(0)
    records = [
        {"id": 1000 + (n ^ 1 if edited and 100 <= n < 120 else n), "x": noise.randbytes(999)} for n in range(600)
    ]
    return write(tmp_path / "a", records, overwrite=True).read_bytes()


def test_an_edit_at_the_same_size_is_an_error_and_then_new_data(serve, tmp_path):
    server = serve({"/a": padded(tmp_path)})
    dataset = rio.RecordDataset(f"{server.url}/a", ID)
    server.versions = itertools.repeat({"ETag": "touched"})
    assert dataset[100]["id"] == 1100
    server.objects["/a"], server.versions = padded(tmp_path, edited=True), itertools.repeat({"ETag": "edited"})
    with pytest.raises(rio.FileChangedError):
        dataset[100]
    assert rio.RecordDataset(f"{server.url}/a", ID)[100]["id"] == 1101


@pytest.mark.filterwarnings("ignore:Two reads", "ignore:.*one read gave bad bytes")
@pytest.mark.parametrize("place", [0, 9, 300_000])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_the_disk_cache_does_not_keep_a_bad_transfer(serve, tmp_path, cache, monkeypatch, compression, place):
    monkeypatch.setenv("TORCHREC_IO_DATA_CACHE_BYTES", "1e8")
    data, once = gzip.compress(padded(tmp_path)) if compression else padded(tmp_path), [place]

    class Flaky(bytes):
        def __getitem__(self, span):
            part = bytearray(data[span])
            if once and len(part) > 100_000 and span.start <= place < span.stop:
                part[once.pop() - span.start] ^= 0xFF
            return bytes(part)

    url = f"{serve({'/a': Flaky(data)}).url}/a"
    for _ in range(2):
        assert ids(rio.RecordLoader(rio.IterableRecordDataset(url, ID), 100)) == list(range(1000, 1600))
    assert not once
    assert (cache / "pages").stat().st_mode & 0o077 == 0


def test_a_folder_is_listed_from_its_page(serve):
    page = b'<a href="../">up</a> <A class=x href="a-0">0</A> <a href="/d/a-1">1</a> <a href="?C=N">sort</a>'
    server = serve({"/d/": page, "/d/a-0": FRAMES[0], "/d/a-1": FRAMES[1]})
    assert ids(rio.RecordDataset(f"{server.url}/d/a-*", ID)) == [0, 1]


def test_no_signed_url_is_printed(serve, tmp_path):
    server = serve({"/words?sig=s3cr3t": b"a\nb\n"})
    spec = rio.Lookup(f"{server.url}/words?sig=s3cr3t")
    said = [repr(rio.RecordDataset(write(tmp_path / "a", [{"x": "a"}]), {"x": spec}))]
    (tmp_path / "labels.csv").write_text("image,label\na,b\n")
    for url in (f"{server.url}/x?sig=s3cr3t", "az://box/x?sv=1&sig=s3cr3t"):
        for convert, *arguments in (
            (rio.convert_table, url),
            (rio.convert_image_folders, url),
            (rio.convert_labeled_images, url, tmp_path),
            (rio.convert_labeled_images, tmp_path / "labels.csv", url),
        ):
            with pytest.raises(rio.RecordError, match="Download it first") as caught:
                convert(*arguments, tmp_path / "out")
            said.append(str(caught.value))
    assert "s3cr3t" not in "".join(said)
