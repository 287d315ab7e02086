import re

import pytest
from support import ROOT, run, write

import torchrec_io as rio

PACKAGE = ROOT / "torchrec_io"


def test_every_public_name_exists_and_is_documented():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert all(getattr(rio, name).__doc__ and re.search(rf"\b{name}\b", manual) for name in rio.__all__)
    settings = {name for path in PACKAGE.rglob("*.py") for name in re.findall(r"TORCHREC_IO_\w+", path.read_text())}
    assert not [name for name in settings if name not in manual]


WITHOUT_C = """
import sys
sys.modules["torchrec_io._native._records"] = None
from torchrec_io.cli.main import main
main(["head", sys.argv[1]]), main(["inspect", sys.argv[1]]), main(["convert", sys.argv[1], sys.argv[1] + "2"])
main(["convert", sys.argv[1], sys.argv[1] + "3"])
"""


def test_a_missing_c_extension_warns_once(tmp_path):
    done = run("-c", WITHOUT_C, write(tmp_path / "a", [{"id": 7}]))
    assert '{"id": [7]}' in done.stdout and done.stderr.count("without its C extension") == 1


@pytest.fixture
def recipe():
    def define(heading):
        section = (ROOT / "docs" / "recipes.md").read_text().partition(f"## {heading}\n")[2]
        names = {"rio": rio}
        exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names)
        return names

    return define


def test_the_recipe_for_consecutive_frames(recipe, numbered):
    windows = recipe("Consecutive frames of one file")["Windows"](
        rio.RecordDataset(numbered([5, 2, 3]), {"id": rio.Int64()}), 3
    )
    assert [window["id"].tolist() for window in windows] == [[0, 1, 2], [1, 2, 3], [2, 3, 4], [7, 8, 9]]
