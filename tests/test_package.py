import ast
import re

import pytest
from support import ROOT, run, write

import torchrec_io as rio

PACKAGE = ROOT / "torchrec_io"
LAYERS = [
    ["__main__"],
    ["cli", "lightning"],
    ["loader"],
    ["datasets"],
    ["writing"],
    ["features"],
    ["images"],
    ["order"],
    ["shards"],
    ["formats"],
    ["storage"],
    ["_native", "limits"],
    ["errors", "__version__"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports_of(path):
    """The top-level name of each import, and whether it is one of ours."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((alias.name.partition(".")[0], False) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level in (0, len(path.relative_to(PACKAGE).parts)):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from ((name.partition(".")[0], node.level > 0) for name in names)


def test_imports_run_downward_and_torch_stays_on_top():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        depth = DEPTH[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
        for name, ours in imports_of(path):
            assert not ours or DEPTH[name] > depth, f"{path} imports {name}"
            assert name not in ("tensorflow", "mxnet", "nvidia", "pickle"), path
            assert depth <= DEPTH["datasets"] or name not in ("torch", "torchvision"), path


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


def test_the_recipe_for_packing(recipe, tmp_path):
    path = write(tmp_path / "a", [{"ids": [1, 2, 3]}, {"ids": [4, 5]}, {"ids": [6, 7]}])
    stream = rio.IterableRecordDataset(path, {"ids": rio.Int64((None,), ragged="offsets")})
    [batch] = rio.RecordLoader(stream, 3, batch_transform=recipe("Packing tokens")["Pack"](4))
    assert (batch["ids"].tolist(), batch["document"].tolist()) == (
        [[1, 2, 3, 4], [5, 6, 7, 0]],
        [[0, 0, 0, 1], [1, 2, 2, -1]],
    )
