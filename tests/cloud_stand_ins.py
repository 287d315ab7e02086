"""Just enough of GCS, Azure and the Hugging Face Hub to be listed and read, on loopback, with faults."""

import json
import random
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

DATE = "Fri, 25 Dec 2026 10:00:00 GMT"
PAGE = 2


class Cloud(ThreadingHTTPServer):
    """It holds the folder "data" of a bucket, container or repository."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.commits, self.requests, self.injected = {}, {}, [], []
        self.fault_rate, self.faults, self.may_list, self.encoding = 0, [429, 503, "reset", "short"], True, None
        self.payers, self.salt = set(), b""  # a new salt is a new version of every object
        self.random = random.Random(0)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up on purpose."""

    def version_of(self, data):
        return str(zlib.crc32(self.salt + data))

    def folder_and_options(self, store):
        azure = f"DefaultEndpointsProtocol=http;AccountName=me;AccountKey=a2V5;BlobEndpoint={self.url}/me;"
        return {
            "gcs": ("gs://bucket/data", {"token": "anon", "project": "none", "endpoint_url": self.url}),
            "azure": ("abfs://box@me.dfs.core.windows.net/data", {"connection_string": azure}),
            "hub": ("hf://datasets/me/set/data", {"token": "hf_made_up", "endpoint": self.url}),
        }[store]


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = self.fault == "short"
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if self.fault == "short" else body)

    def send_range(self, data, headers=None):
        first, last = map(int, re.findall(r"\d+", self.headers["Range"] or self.headers["x-ms-range"]))
        body = data[first : last + 1]
        self.server.requests[-1] = "range"
        self.answer(
            206, body, {"Content-Range": f"bytes {first}-{first + len(body) - 1}/{len(data)}", **(headers or {})}
        )

    def do_GET(self):
        cloud, url = self.server, urlsplit(self.path)
        cloud.requests.append(url.path)
        self.fault = None
        if cloud.random.random() < cloud.fault_rate:
            cloud.injected.append(fault := cloud.faults[len(cloud.injected) % len(cloud.faults)])
            self.fault = fault
        if self.fault == "reset":
            self.close_connection = True
        elif isinstance(self.fault, int):
            self.answer(self.fault)
        else:
            service = (
                self.gcs if "/storage/v1/" in url.path else self.azure if url.path.startswith("/me/") else self.hub
            )
            service(unquote(url.path), dict(parse_qsl(url.query)))

    do_HEAD = do_GET

    def gcs(self, path, query):
        cloud, name = self.server, path.partition("/o/")[2]
        cloud.payers.add(query.get("userProject"))

        def details(name):
            data = cloud.objects[name]
            return {
                "name": name,
                "size": str(len(data)),
                "generation": cloud.version_of(data),
                "contentEncoding": cloud.encoding,
            }

        if not name:
            names, start = (
                [name for name in cloud.objects if name.startswith(query["prefix"])],
                int(query.get("pageToken", 0)),
            )
            more = {"nextPageToken": str(start + PAGE)} if names[start + PAGE :] else {}
            return self.answer(
                200 if cloud.may_list else 403, {"items": list(map(details, names[start:][:PAGE])), **more}
            )
        if name not in cloud.objects:
            return self.answer(404)
        if query.get("alt") != "media":
            return self.answer(200, details(name))
        is_same = query["ifGenerationMatch"] == cloud.version_of(cloud.objects[name])
        return self.send_range(cloud.objects[name]) if is_same else self.answer(412)

    def azure(self, path, query):
        cloud, name = self.server, path.removeprefix("/me/box").removeprefix("/")
        if query.get("comp") == "list" and not cloud.may_list:
            refusal = b"<Error><Code>AuthorizationPermissionMismatch</Code><Message>No listing.</Message></Error>"
            headers = {"Content-Type": "application/xml", "x-ms-error-code": "AuthorizationPermissionMismatch"}
            return self.answer(403, refusal, headers)
        if query.get("comp") == "list":
            blobs = "".join(
                f"<Blob><Name>{name}</Name><Properties><Last-Modified>{DATE}</Last-Modified><Etag>{cloud.version_of(data)}</Etag>"
                f"<Content-Length>{len(data)}</Content-Length><BlobType>BlockBlob</BlobType></Properties></Blob>"
                for name, data in cloud.objects.items()
                if name.startswith(query.get("prefix", ""))
            )
            listing = (
                f'<EnumerationResults ContainerName="box"><Blobs>{blobs}</Blobs><NextMarker/></EnumerationResults>'
            )
            return self.answer(200, listing.encode(), {"Content-Type": "application/xml"})
        if (data := cloud.objects.get(name)) is None:
            return self.answer(404, headers={"x-ms-error-code": "BlobNotFound"})
        headers = {"ETag": f'"{cloud.version_of(data)}"', "Last-Modified": DATE, "x-ms-blob-type": "BlockBlob"}
        if self.command == "HEAD":
            return self.answer(200, data, headers)
        return self.send_range(data, headers) if self.headers["If-Match"] == headers["ETag"] else self.answer(412)

    def hub(self, path, query):
        cloud = self.server
        if path.startswith("/cdn/"):
            commit, _, name = path.removeprefix("/cdn/").partition("/")
            return self.answer(400) if self.headers["Authorization"] else self.send_range(cloud.commits[commit][name])
        if self.headers["Authorization"] != "Bearer hf_made_up":
            return self.answer(401)
        action, commit, name = re.search("/me/set/(\\w+)/([^/]+)/?(.*)", path).groups()
        if action == "revision":
            commit = cloud.version_of(b"".join(cloud.objects.values()))
            cloud.commits[commit] = dict(cloud.objects)
            return self.answer(200, {"sha": commit})
        if action == "resolve" and self.headers["Range"]:  # the real one would sign for that range alone
            return self.answer(400)
        if action == "resolve":
            return self.answer(302, headers={"Location": f"http://localhost:{cloud.server_port}/cdn/{commit}/{name}"})
        if name not in ("", "data"):
            return self.answer(404)
        files = [
            {"type": "file", "path": own, "size": len(data), "oid": f"{zlib.crc32(data):x}"}
            for own, data in cloud.commits[commit].items()
        ]
        entries, start = files if name else [{"type": "directory", "path": "data"}], int(query.get("cursor", 0))
        more = {"Link": f'<{cloud.url}{path}?cursor={start + PAGE}>; rel="next"'} if entries[start + PAGE :] else {}
        return self.answer(200, entries[start:][:PAGE], more)
