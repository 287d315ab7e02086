import os
import runpy
import socket
from pathlib import Path

import pytest
from support import write_numbered

from torchrec_io import _native
from torchrec_io.storage.local import LocalFile

GUARD = Path(__file__).with_name("guard")


def pytest_configure():
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # torch's idle threads would spin on another worker's core
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks a package index for its latest release
    if socket.getaddrinfo.__name__ != "checked_look_up":  # pytest's own workers start with it
        runpy.run_path(str(GUARD / "sitecustomize.py"))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(GUARD), os.environ.get("PYTHONPATH")]))


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TORCHREC_IO_CACHE", str(folder))
    return folder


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
