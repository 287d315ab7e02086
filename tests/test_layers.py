"""Imports run down the layers of CONTRIBUTING.md, with no circle."""

import ast
import graphlib

import pytest
from support import ROOT

PACKAGE = "torchrec_io"
LAYERS = [
    ["__main__"],
    ["cli", "lightning", "lightning_callback"],
    ["pytorch"],
    ["converters", "export", "inspection", "tfds"],
    ["writing"],
    ["derived"],
    ["pipeline"],
    ["features", "images"],
    ["payloads"],
    ["order"],
    ["records"],
    ["formats"],
    ["compression"],
    ["storage"],
    ["_native", "_util"],
    ["errors", "__version__"],
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
PYTORCH_LAYERS = ["datasets", "loader", "transforms", "batches", "adapters"]
PYTORCH_DEPTH = {("pytorch", name): depth for depth, name in enumerate(PYTORCH_LAYERS)}
NEVER_IMPORTED = {"tensorflow", "mxnet", "nvidia", "pickle", "timm"}


def package_sources():
    paths = (ROOT / PACKAGE).rglob("*.py")
    return {".".join(path.relative_to(ROOT).with_suffix("").parts): path.read_text() for path in paths}


def imports_of(module, source):
    """The full dotted name of all that a module imports, inside functions and for type checking too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = module.split(".")[: -node.level] if node.level else []
            origin = ".".join([*parents, node.module] if node.module else parents)
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def module_of(name, sources):
    while name not in sources and f"{name}.__init__" not in sources:
        name = name.rpartition(".")[0]
    return name if name in sources else f"{name}.__init__"


def faults_in(sources):
    needs = {}
    for module, source in sources.items():
        if module == f"{PACKAGE}.__init__":  # it names the public API, and imports it on first use
            continue
        depth, needs[module] = DEPTH[module.split(".")[1]], set()
        for name in imports_of(module, source):
            library, _, inside = name.partition(".")
            if library in NEVER_IMPORTED or (library in ("torch", "torchvision") and depth > DEPTH["pytorch"]):
                yield f"{module} imports {library}"
            if library == PACKAGE:
                if PYTORCH_DEPTH.get(tuple(name.split(".")[1:3]), 9) < PYTORCH_DEPTH.get(
                    tuple(module.split(".")[1:3]), 0
                ):
                    yield f"{module} imports {name} from above"
                needs[module].add(module_of(name, sources))
                if DEPTH.get(inside.partition(".")[0], -1) < depth:
                    yield f"{module} imports {name} from above"
    folders_need = {}
    for module, needed in needs.items():
        folder = module.split(".")[1]
        folders_need.setdefault(folder, set()).update({other.split(".")[1] for other in needed} - {folder})
    for graph in (needs, folders_need):
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            yield f"a circle: {error.args[1]}"


def test_imports_run_downward_with_no_circle():
    assert list(faults_in(package_sources())) == []


@pytest.mark.parametrize(
    ("module", "line", "fault"),
    [
        ("storage.files", "from ..records import shard_set", "from above"),
        ("storage.files", "from torchrec_io.records.shard_set import ShardSet", "from above"),
        ("storage.files", "import torchrec_io.order.shares", "from above"),
        ("storage.files", "import torchrec_io as rio", "from above"),
        ("storage.files", "from torchrec_io import RecordLoader", "from above"),
        ("storage.files", "def late():\n    from .local import LocalStore", "a circle"),
        ("images.pillow", "from ..features.spec_text import parse_spec", "a circle"),
        ("pytorch.batches.padding", "from ..datasets.argument_types import Features", "from above"),
        ("order.shares", "import torch.distributed", "imports torch"),
        ("cli.main", "from tensorflow import io", "imports tensorflow"),
    ],
)
def test_the_check_finds_each_kind_of_fault(module, line, fault):
    sources = package_sources()
    sources[f"{PACKAGE}.{module}"] += f"\n{line}\n"
    assert any(fault in found for found in faults_in(sources))
