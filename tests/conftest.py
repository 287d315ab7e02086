import os
import socket

import pytest
from support import write_numbered

from torchrec_io import _native
from torchrec_io.storage.local import LocalFile


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TORCHREC_IO_CACHE", str(folder))
    return folder


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """For this process and those that it forks."""
    connect, look_up = socket.socket.connect, socket.getaddrinfo

    def check(host):
        if host not in (None, "", "localhost", "::1", socket.gethostname()) and not str(host).startswith("127."):
            pytest.fail(f"A test tried to reach {host!r}")

    def checked_connect(self, address):
        if isinstance(address, tuple):
            check(address[0])
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", checked_connect)
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *given, **more: check(host) or look_up(host, *given, **more)
    )


@pytest.fixture
def needs_c():
    if _native.records is None:
        assert not os.environ.get("CI"), "CI must test the C extension"
        pytest.skip("the C extension is not built")


@pytest.fixture(params=["c", "python"])
def both_paths(request, monkeypatch):
    if request.param == "c":
        request.getfixturevalue("needs_c")
    else:
        monkeypatch.setattr(_native, "records", None)
        monkeypatch.setattr(_native, "pixels", None)
        monkeypatch.setattr(_native, "jpeg", None)


@pytest.fixture
def numbered(tmp_path_factory):
    """Makes a folder of shards of these sizes, whose records have the ids 0, 1, 2 and so on."""
    return lambda sizes, kind="plain", **options: write_numbered(
        tmp_path_factory.mktemp("data"), sizes, kind, **options
    )


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each read of a local file, other than those of the C path."""
    sizes, read_into = [], LocalFile.read_into

    def counting(self, offset, out, **options):
        sizes.append(len(out))
        read_into(self, offset, out, **options)

    monkeypatch.setattr(LocalFile, "read_into", counting)
    return sizes
