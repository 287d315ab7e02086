import re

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
    assert '{"id": [7]}' in done.stdout
    assert done.stderr.count("without its C extension") == 1


def test_the_quick_tests_touch_every_layer():
    listed = [ROOT / line for line in (ROOT / "tests/quick.txt").read_text().split()]
    assert all(path.exists() for path in listed)
    folders = {path.parent for path in (ROOT / "tests").glob("*/test_*.py")}
    assert folders <= {*listed, *(path.parent for path in listed)}
