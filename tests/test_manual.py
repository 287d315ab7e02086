"""The manual's code runs, and the docstrings explain all that is public."""

import doctest
import inspect
import re
import shutil

import pytest
from manual_files import write_all
from object_store import s3_client, s3_server
from support import ROOT

import torchrec_io as rio
from torchrec_io.lightning import RecordDataModule
from torchrec_io.storage.remote import choosing

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A batch is whatever the features and transforms make, and DataLoader's keywords vary with torch's version.
MAY_BE_ANY = {("peek", "return"), ("collate", "return"), ("RecordLoader", "kwargs")}


def blocks_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def public_callables():
    found = {name: getattr(rio, name) for name in rio.__all__}
    for owner in list(filter(inspect.isclass, found.values())):
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            is_new = method.__module__.startswith("torchrec_io") and method not in found.values()
            if is_new and not name.startswith("_") and not issubclass(owner, rio.Spec):
                found[f"{owner.__name__}.{name}"] = method
    return found | {"RecordDataModule": RecordDataModule}  # whose methods are Lightning's hooks


PUBLIC = public_callables()


def signature_of(thing):
    is_plain = inspect.isclass(thing) and (issubclass(thing, Exception) or thing is rio.Stream)
    return (
        inspect.Signature() if is_plain else inspect.signature(thing.__init__ if thing is rio.RecordLoader else thing)
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHREC_IO_CACHE", str(tmp_path_factory.mktemp("cache")))
        write_all(folder)
    return folder


@pytest.fixture
def among_files(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def bucket(files, monkeypatch):
    with s3_server() as port:
        s3_client(port).create_bucket(Bucket="bucket", ACL="public-read")
        for shard in (files / "train").iterdir():
            s3_client(port).upload_file(shard, "bucket", f"train/{shard.name}", {"ACL": "public-read"})
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setattr(choosing, "_clients", {})
        yield


@pytest.mark.usefixtures("among_files")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, request):
    if page.name == "remote.md":
        request.getfixturevalue("bucket")
    names = {"__name__": "manual"}
    for block in blocks_of(page):
        exec(compile(block, str(page), "exec"), names)
    loaders = [value for value in names.values() if isinstance(value, rio.RecordLoader)]
    assert "rio" in names
    assert all(loader.peek() for loader in loaders)


@pytest.mark.usefixtures("among_files")
@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstrings_example_runs(name):
    names = {}
    exec(blocks_of(ROOT / "docs/api.md")[0], names)
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, None)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test)
    assert tried
    assert not failed


@pytest.mark.parametrize("name", PUBLIC)
def test_each_parameter_is_explained_and_typed(name):
    signature = signature_of(PUBLIC[name])
    parameters = {own: given for own, given in signature.parameters.items() if own != "self" and own[0] != "_"}
    section = inspect.getdoc(PUBLIC[name]).partition("Args:\n")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"^    \**(\w+): \S", section, re.MULTILINE)) == sorted(parameters)
    types = {own: given.annotation for own, given in parameters.items()} | {"return": signature.return_annotation}
    untyped = {(name.rpartition(".")[2], own) for own, kind in types.items() if kind == "Any"}
    assert untyped <= MAY_BE_ANY


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: torchrec_io\.(\S+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted([*rio.__all__, "lightning.RecordDataModule"])
