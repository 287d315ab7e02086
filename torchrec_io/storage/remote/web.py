"""Plain HTTP. It uses GET alone, which is all that a signed URL allows."""

from __future__ import annotations

import contextlib
import contextvars
import html
import json
import logging
import os
import re
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from typing import Any

import urllib3

from ..._util.threads import REMOTE_THREADS
from ...errors import RecordError
from ..files import FileChangedError, FileInfo, IsSame, content_sample, display_name
from .clients import CONTENT_RANGE, FsspecClient, granted_bytes, ignores_range
from .retry import ShortBodyError, StatusError, timeout_seconds

_MOST_REDIRECTS, _REPLICA_TRIES = 10, 8
_LONGEST_REASON = 4096
_BODY_STEP_BYTES = 256 << 10
_BY_CONTENT = "content "  # starts the version of an object whose server states none


_own_request = contextvars.ContextVar("torchrec_io_request", default=False)


def _hide_queries(record: logging.LogRecord) -> bool:
    """urllib3 logs each URL, and ours may be signed."""
    if _own_request.get():
        record.msg, record.args = re.sub(r"\?\S+", "", record.getMessage()), ()
    return True


for _name in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_name).addFilter(_hide_queries)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urllib.parse.urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _without_login(url: str) -> tuple[str, str | None]:
    """And the login, as "name:password"."""
    parts = urllib.parse.urlsplit(url)
    login = parts.username and urllib.parse.unquote(f"{parts.username}:{parts.password or ''}", "latin-1")
    path = urllib.parse.quote(parts.path, "/%:@!$&'()*+,;=~")
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path).geturl(), login or None


def _version(headers: Mapping[str, str]) -> str:
    is_made_on_request = headers.get("Last-Modified") == headers.get("Date")
    return (headers.get("ETag") or ("" if is_made_on_request else headers.get("Last-Modified")) or "").strip('"')


def _refusal(response: Any) -> StatusError:
    """With the reason that the Hub or GCS gives."""
    reason = response.headers.get("X-Error-Message", "")
    with contextlib.suppress(ValueError, LookupError, TypeError):
        reason = reason or str(json.loads(response.read(_LONGEST_REASON))["error"]["message"])
    return StatusError(response.status, response.headers, reason)


def _read_body(response: Any, out: memoryview) -> int:
    """In steps, since urllib3 reads into bytes of its own, and a small copy stays in the processor's cache."""
    filled = 0
    while filled < len(out) and (count := response.readinto(out[filled : filled + _BODY_STEP_BYTES])):
        filled += count
    return filled


def _new_pool(proxy: str | None) -> urllib3.PoolManager:
    authorities = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE") or None
    options: Any = {"maxsize": REMOTE_THREADS, "ca_certs": authorities}
    if not proxy:
        return urllib3.PoolManager(**options)
    if proxy.startswith("socks"):
        from urllib3.contrib.socks import SOCKSProxyManager  # its ImportError names the package to install

        return SOCKSProxyManager(proxy, **options)
    address, login = _without_login(proxy if "://" in proxy else f"http://{proxy}")
    return urllib3.ProxyManager(address, proxy_headers=urllib3.make_headers(proxy_basic_auth=login), **options)


class WebClient(FsspecClient):
    """GET requests and ranges, for each store that is read over HTTP."""

    KEEPS_REDIRECTS = False  # true where a URL always means the same bytes

    def __init__(self, path: str, options: Mapping[str, Any]) -> None:
        super().__init__(path, options)
        self._pools: dict[str | None, urllib3.PoolManager] = {}  # by proxy
        self._redirects: dict[str, str] = {}

    def _pool_for(self, url: str) -> urllib3.PoolManager:
        parts = urllib.parse.urlsplit(url)
        proxies = urllib.request.getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        proxy = None if proxy is None or urllib.request.proxy_bypass(parts.netloc) else proxy
        with self._lock:
            if proxy not in self._pools:
                self._pools[proxy] = _new_pool(proxy)
            return self._pools[proxy]

    def _send(self, url: str, headers: Mapping[str, str]) -> Any:
        as_it_comes: Any = {"retries": False, "redirect": False, "preload_content": False, "decode_content": False}
        token = _own_request.set(True)
        try:
            return self._pool_for(url).urlopen("GET", url, headers=headers, timeout=timeout_seconds(), **as_it_comes)
        finally:
            _own_request.reset(token)

    def _private_headers(self) -> dict[str, str]:
        """They go only to the origin that was asked."""
        return {**self._options.get("client_kwargs", {}).get("headers", {}), **self._options.get("headers", {})}

    def _json(self, url: str) -> tuple[Any, Mapping[str, str]]:
        """And the response's headers."""
        with self._get(url) as response:
            return json.loads(response.read()), response.headers

    @contextlib.contextmanager
    def _get(self, path: str, first: int | None = None, last: int | None = None) -> Iterator[Any]:
        (url, login), private = _without_login(path), self._private_headers()
        private |= {"Authorization": urllib3.make_headers(basic_auth=login)["authorization"]} if login else {}
        origin, wanted = _origin(url), {} if first is None else {"Range": f"bytes={first}-{last}"}
        # Where a redirect led is asked again until it fails, as a signed URL does once it has expired.
        kept = self._redirects.get(path)
        url = kept or url
        for _ in range(_MOST_REDIRECTS):
            is_home = _origin(url) == origin
            # The Hub signs the URL that it redirects to for the range that was asked, and for all if none was.
            is_resolving = bool(wanted) and self.KEEPS_REDIRECTS and is_home and url != kept
            response = self._send(url, (private if is_home else {}) | ({} if is_resolving else wanted))
            try:
                if response.status in (200, 206):  # a firewall's challenge is a 202 with no content
                    if wanted and self.KEEPS_REDIRECTS:
                        self._redirects[path] = kept = url
                    if is_resolving:
                        continue
                    yield response
                    return
                has_expired = url == kept and response.status in (400, 401, 403, 404, 410)
                if not (has_expired or (target := response.get_redirect_location())):
                    raise _refusal(response)
                response.drain_conn()
                if has_expired:
                    self._redirects.pop(path, None)
                    url, kept = _without_login(path)[0], None
                    continue
                url = _without_login(urllib.parse.urljoin(url, target))[0]
            finally:
                if response.length_remaining != 0:  # what is left of the body would start the next response
                    response.close()
                response.release_conn()
        raise RecordError(f"{display_name(path)} redirects more than {_MOST_REDIRECTS} times. Give its final URL.")

    def fill(self, file: FileInfo, offset: int, out: memoryview, url: str | None = None) -> set[str]:
        """Goes on where a server sends less than it was asked for. Returns the versions that it met."""
        versions = set()
        while len(out):
            with self._get(url or file.path, offset, offset + len(out) - 1) as response:
                content_range = response.headers.get("Content-Range")
                count = granted_bytes(file, content_range, offset, len(out))
                if (filled := _read_body(response, out[:count])) != count:
                    raise ShortBodyError(f"{filled:,} of {count:,} bytes came")
                if not content_range and response.read(1):
                    raise FileChangedError.of(file.name)
                versions.add(_version(response.headers))
            offset, out = offset + count, out[count:]
        return versions


class _Unversioned:
    """A ByteSource that takes whatever version of its size the server sends."""

    remote = True

    def __init__(self, client: HttpClient, file: FileInfo) -> None:
        self._client, self._file, self.size, self.name = client, file, file.size, file.name

    def read_into(self, offset: int, out: memoryview, *, fresh: bool = False) -> None:
        self._client.fill(self._file, offset, out)


class HttpClient(WebClient):
    def info(self, path: str) -> FileInfo | None:
        file = self._ask_for(path)
        return self._ask_for(path) if file and not file.size else file  # one empty reply must not drop a shard

    def _ask_for(self, path: str) -> FileInfo | None:
        if path.endswith("/"):
            return None
        try:
            with self._get(path, 0, 0) as response:
                headers, match = response.headers, CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
                if not match and headers.get("Content-Length") not in ("0", "1"):
                    raise ignores_range(path)
                response.read()
        except StatusError as error:
            if error.status != 416:
                raise
            return FileInfo(path, 0, _version(error.headers))
        size = headers["Content-Length"] if not match else match[3] if match[3] != "*" else self._find_size(path)
        file = FileInfo(path, int(size), _version(headers))
        return file if file.version else file._replace(version=_BY_CONTENT + content_sample(_Unversioned(self, file)))

    def _find_size(self, path: str) -> int:
        """For a server that does not state it: the first offset that it refuses."""

        def has_byte(offset: int) -> bool:
            try:
                with self._get(path, offset, offset) as response:
                    return bool(response.read(1))
            except StatusError as error:
                if error.status != 416:
                    raise
                return False

        low, high = 0, 1 << 24
        while has_byte(high):
            low, high = high, high * 16
            if high >> 60:
                raise ignores_range(path)
        while high - low > 1:
            low, high = ((low + high) // 2, high) if has_byte((low + high) // 2) else (low, (low + high) // 2)
        return high

    def children(self, folder: str, prefix: str = "") -> dict[str, FileInfo | None]:
        folder = f"{folder.removesuffix('/')}/"
        with self._get(folder) as response:
            targets = re.findall(r"""(?i)<a\s[^>]*?href=["']([^"']+)""", response.read().decode(errors="replace"))
        links = {urllib.parse.urljoin(folder, html.unescape(target)) for target in targets}
        is_inside = re.compile(rf"{re.escape(folder + prefix)}[^/?#]*/?").fullmatch
        return {link: self.info(link) for link in links - {folder} if is_inside(link)}

    def read_into(self, file: FileInfo, offset: int, out: memoryview, is_same: IsSame | None) -> int:
        """Replicas may state different versions of one object. Without `is_same`, the file's own is sought."""
        for _ in range(1 if is_same else _REPLICA_TRIES):
            if not (others := self.fill(file, offset, out) - {file.version, ""}):
                break
        if is_same and not all(is_same(file._replace(version=version)) for version in others):
            raise FileChangedError.of(file.name)
        return len(out)

    def upload(self, local_path: str, path: str) -> None:
        raise RecordError(f"{display_name(path)} cannot be written over HTTP. Write to a folder or a bucket.")
