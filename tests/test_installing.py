"""What a user is told where a fast path is missing, and what lets one wheel serve many Pythons."""

import importlib
import re
import sys
import warnings

import numpy as np
import pytest
from support import ROOT, encode_image, write

import torchrec_io as rio
from torchrec_io import _native
from torchrec_io._native import diagnosis
from torchrec_io.cli.main import main


@pytest.fixture
def without_jpeg(needs_c, monkeypatch):
    monkeypatch.setattr(_native, "jpeg", None)
    monkeypatch.setitem(_native.load_errors, "_jpeg", ModuleNotFoundError())
    diagnosis.warn_of_slow_jpegs.cache_clear()


def test_the_first_jpeg_warns_once_with_a_command(without_jpeg, tmp_path):
    pixels = np.zeros((8, 8, 3), np.uint8)
    records = [{"image": encode_image(pixels, kind)} for kind in ("PNG", "JPEG", "JPEG")]
    dataset, counts = rio.RecordDataset(write(tmp_path / "a", records), {"image": rio.Image()}), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number in range(3):
            assert dataset[number]["image"].shape == (3, 8, 8)
            counts.append(len(caught))
    assert counts == [0, 1, 1]
    assert re.search("jpeg.* && pip install", str(caught[0].message))


@pytest.mark.parametrize(
    ("headers", "error", "reason"),
    [
        ("", ModuleNotFoundError(), "no libjpeg headers"),
        ("IJG libjpeg", ModuleNotFoundError(), "conda's `jpeg` package, which hides"),
        ("libjpeg-turbo 1.5.2", ModuleNotFoundError(), "2.0 or later"),
        ("libjpeg-turbo 3.0.0", ModuleNotFoundError(), "could not build"),
        ("libjpeg-turbo 3.0.0", ImportError("undefined symbol: jpeg_crop_scanline"), "jpeg_crop_scanline"),
    ],
)
def test_the_version_gives_the_true_reason(without_jpeg, monkeypatch, capsys, headers, error, reason):
    monkeypatch.setattr(_native.pixels, "JPEG_HEADERS", headers)
    monkeypatch.setitem(_native.load_errors, "_jpeg", error)
    with pytest.raises(SystemExit):
        main(["--version"])
    assert reason in capsys.readouterr().out


def test_windows_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(ImportError, match="WSL"):
        importlib.reload(rio)


def test_the_c_code_avoids_what_breaks_on_an_older_python_than_its_builds():
    sources = {path.name: path.read_text() for path in (ROOT / "torchrec_io/_native").rglob("*.[ch]")}
    assert set(re.findall(r"Py_RETURN_\w+", "".join(sources.values()))) == {"Py_RETURN_NONE"}
    assert '#define Py_RETURN_NONE return Py_BuildValue("")' in sources["binding.h"]
    assert [name for name, text in sources.items() if "<Python.h>" in text] == ["binding.h"]
    assert not re.findall(r'"[^" ]*[syzU]#[^" ]*"', "".join(sources.values()))
