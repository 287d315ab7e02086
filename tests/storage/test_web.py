"""HTTP servers as they really are, on loopback."""

import itertools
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
        if not isinstance(data, bytes):
            return (
                self.answer(302, Location=data) if isinstance(data, str) else self.answer(data or 404, Retry_After=30)
            )
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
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
        vars(server).update(objects=objects, most_bytes=most_bytes, states_size=states_size, logins=[])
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
    assert [int(dataset[number]["id"]) for number in range(40)] == list(range(40)) and server.connections == 1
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
    assert dataset[3]["id"] == 3 and set(first.logins) == {"Bearer x"} and set(other.logins) == {None}


def test_large_records_are_indexed_by_their_headers(serve, tmp_path):
    data = write(tmp_path / "a", [bytes(5_000_000)] * 8).read_bytes()
    server = serve({"/a": data})
    assert len(rio.RecordDataset(f"{server.url}/a", bytes)) == 8 and server.bytes_sent < 0.05 * len(data)


@pytest.mark.timeout(100)
def test_ctrl_c_does_not_wait_for_retries(serve):
    server = serve({"/a": 503, "/b": 503})
    script = "import sys; from torchrec_io.cli.main import main; sys.exit(main(['index', *sys.argv[1:]]))"
    with subprocess.Popen([sys.executable, "-c", script, f"{server.url}/a", f"{server.url}/b"]) as process:
        try:
            while not server.logins:
                time.sleep(0.05)
            process.send_signal(signal.SIGINT)
            assert process.wait() != 0 and len(server.logins) <= 2
        finally:
            process.kill()
