"""Shuffled photos from a store that answers each request after 50 ms. Run it through properties.py.

The store speaks just enough of S3 to be read, and sends with sendfile. A full server on the same cores would be
measured in place of the reader.
"""

import multiprocessing
import os
import re
import tempfile
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, urlsplit

_PAGE = 1000


def _listing(folder, query):
    """A page of S3's ListObjectsV2."""
    names = sorted(name for name in os.listdir(folder) if name.startswith(query["prefix"][0]))
    first = int(query.get("continuation-token", [0])[0])
    entry = "<Contents><Key>{}</Key><Size>{}</Size><ETag>1</ETag></Contents>".format
    parts = [entry(name, Path(folder, name).stat().st_size) for name in names[first : first + _PAGE]]
    if first + _PAGE < len(names):
        parts.append(f"<IsTruncated>true</IsTruncated><NextContinuationToken>{first + _PAGE}</NextContinuationToken>")
    return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode()


class Store(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder, delay=0.05):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.requests, self.bytes = folder, multiprocessing.Value("q"), multiprocessing.Value("q")
        self.delay, self.address = delay, f"http://127.0.0.1:{self.server_port}"
        multiprocessing.get_context("fork").Process(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """A reader that has had enough hangs up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        time.sleep(self.server.delay)
        if "list-type" in self.path:
            page = _listing(self.server.folder, parse_qs(urlsplit(self.path).query, keep_blank_values=True))
            self.send_response(200)
            self.send_header("Content-Length", len(page))
            self.end_headers()
            return self.wfile.write(page)
        path, wanted = Path(self.server.folder, Path(self.path).name), re.findall(r"\d+", self.headers.get("Range", ""))
        size = path.stat().st_size if path.is_file() else 0
        first, last = map(int, wanted) if wanted and size else (0, size - 1)
        self.send_response(404 if not size else 206 if wanted else 200)
        for name, value in {
            "Content-Length": last - first + 1,
            "Content-Range": f"bytes {first}-{last}/{size}",
            "ETag": '"1"',
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and size:
            with self.server.bytes.get_lock():
                self.server.requests.value += 1
                self.server.bytes.value += last - first + 1
            with path.open("rb") as file:
                self.connection.sendfile(file, first, last - first + 1)

    do_HEAD = do_GET


def measure(photos, epoch_for, medians):
    """Each epoch has a new loader, so that none is read ahead, and goes over eight links to each shard."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as folder:
        for shard in range(32):
            Path(folder, f"{shard}.rec").symlink_to(photos / f"{shard % 4}.rec")
        store, size = Store(folder), 8 * sum(path.stat().st_size for path in photos.glob("*.rec"))
        options = {"storage_options": {"anon": True, "endpoint_url": store.address}, "index_dir": cache}
        local = epoch_for(photos)
        for name, source in (("s3", "s3://photos/{0..31}.rec"), ("http", store.address + "/{0..31}.rec")):
            epoch_for(source, **options)()  # indexes them
            store.requests.value = store.bytes.value = 0
            near, far = medians(
                [lambda: [local() for _ in range(8)], lambda source=source: epoch_for(source, **options)()], 3
            )
            print(
                f"{name}: {near / far:.0%} of the local rate, {store.requests.value / 3:.0f} requests and "
                f"{store.bytes.value / 3 / size:.2f}x the bytes an epoch"
            )
        with mock.patch.dict(os.environ, TORCHREC_IO_DATA_CACHE=cache, TORCHREC_IO_DATA_CACHE_BYTES="1e9"):
            for number in (1, 2):
                store.bytes.value = 0
                epoch_for("s3://photos/{0..3}.rec", **options)()
                print(f"with the disk cache, epoch {number} fetches {8 * store.bytes.value / size:.2f}x the bytes")
