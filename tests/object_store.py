"""A real S3 server on localhost, and a proxy in front of it that adds delay and faults."""

import contextlib
import http.client
import random
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FAULTS = ["throttle", "error", "reset", "stall", "short"]
CREDENTIALS = {"key": "testing-key", "secret": "testing-secret"}


@contextlib.contextmanager
def s3_server():
    """Gives its port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def storage_options(port):
    return CREDENTIALS | {"client_kwargs": {"endpoint_url": f"http://127.0.0.1:{port}", "region_name": "us-east-1"}}


def s3_client(port):
    import boto3

    return boto3.client(
        "s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{port}", aws_access_key_id="a", aws_secret_access_key="b"
    )


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.port = upstream, self.server_address[1]
        self.delay, self.fault_rate, self.faults, self.page_size = 0, 0, FAULTS, None
        self.requests, self.injected, self._random = [], [], random.Random(0)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    def pick_fault(self):
        if self._random.random() >= self.fault_rate:
            return None
        self.injected.append(fault := self.faults[len(self.injected) % len(self.faults)])
        return fault

    @property
    def bytes_served(self):
        return sum(size for _, size in self.requests)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def forward(self):
        proxy, fault = self.server, self.server.pick_fault()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(1.5 if fault == "stall" else proxy.delay)
        if fault in ("reset", "stall"):
            self.close_connection = True
            return
        status, headers, data = {"throttle": 503, "error": 500, "deny": 403}.get(fault), [], b""
        if not status:
            path = self.path + (f"&max-keys={proxy.page_size}" if proxy.page_size and "list-type" in self.path else "")
            kept = {
                name: value
                for name, value in self.headers.items()
                if name != "Expect" and (fault, name) != ("no range", "Range")
            }
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", proxy.upstream)) as upstream:
                upstream.request(self.command, path, body, kept)
                response = upstream.getresponse()
                status, headers, data = response.status, response.getheaders(), response.read()
        proxy.requests.append((self.command, len(data)))
        self.send_response_only(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault == "short" else data)
        self.close_connection = self.close_connection or fault == "short"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward
