"""A loopback HTTP server of a folder, which counts what it sends."""

import contextlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def do_GET(self):
        server, path = self.server, self.server.folder / self.path[1:]
        data = path.read_bytes() if path.is_file() else b""
        first, last = map(int, re.findall(r"\d+", self.headers["Range"] or "0-0"))
        body = data[first : last + 1]
        if len(body) > server.stalls_above:
            server.has_stalled.set()
            return server.is_closing.wait()
        self.send_response(206 if body else 416 if path.is_file() else 404)
        self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(data)}")
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", str(hash(data[-99:])))
        self.end_headers()
        server.sent.append(len(body))
        self.wfile.write(body)


class Bucket(ThreadingHTTPServer):
    request_queue_size, stalls_above = 128, 1 << 60

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.sent, self.url = folder, [], f"http://127.0.0.1:{self.server_port}"
        self.has_stalled, self.is_closing = threading.Event(), threading.Event()
        self.paths = sorted(folder.glob("part-?????"))
        self.urls = [f"{self.url}/{path.name}" for path in self.paths]

    def share_sent(self):
        """Of the shards' bytes, since the last call."""
        sent, self.sent = sum(self.sent), []
        return sent / sum(path.stat().st_size for path in self.paths)

    def describe_as_tfds(self, counts):
        split = {"name": "train", "shardLengths": counts, "filepathTemplate": "part-{SHARD_INDEX}"}
        (self.folder / "dataset_info.json").write_text(json.dumps({"name": "docs", "splits": [split]}))


@contextlib.contextmanager
def served(folder):
    with Bucket(folder) as bucket:
        threading.Thread(target=bucket.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield bucket
        finally:
            bucket.is_closing.set()
            bucket.shutdown()
