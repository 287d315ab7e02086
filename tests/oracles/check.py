"""Checks that each format's own library reads what we write, and that we read TFDS splits as TFDS does.

python tests/oracles/check.py --tensorflow PYTHON --mxnet PYTHON --pyrecordio PYTHON

Each PYTHON is the command that starts an environment with that library; docs/development.md has their set-up.
"""

import argparse
import io
import itertools
import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image

import torchrec_io as rio

RNG = np.random.default_rng(0)
MAGIC = bytes.fromhex("0a23d7ce")
PAYLOADS = [
    b"",
    MAGIC,
    b"x" + MAGIC,
    b"1234" + MAGIC * 2 + b"5",
    *(RNG.bytes(size) for size in range(0, 400_000, 13_001)),
]
SPLITS = [
    "train",
    "train[:90%]",
    "train[33%:-15%]",
    "train[2.5%:50%]",
    "train[5:-7]",
    "train[1shard]",
    "train[-2shard:]",
    "test+train[:3]",
    "all",
]


def ask(python, *arguments):
    command = [*shlex.split(python), Path(__file__).with_name("readers.py"), *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def tensorflow(python, folder):
    pixels, tensor = RNG.integers(0, 256, (3, 4, 3), np.uint8), RNG.random((2, 3))
    sample = {
        "i": [-(2**63), 2**63 - 1],
        "f": [0.5, -2.0],
        "s": "é\0",
        "image": pixels,
        "tensor": tensor,
        "steps": [[1, 2], [3, 4]],
    }
    features = {"image": rio.Image(), "tensor": rio.TensorProto(), "steps": rio.Int64((2,), sequence=True)}
    table = {"n": RNG.integers(-(2**40), 2**40, 500), "x": RNG.random((500, 3), np.float32)}
    rio.convert_samples([sample], folder / "sample", features=features)
    rio.convert_table(table, folder / "table")
    for compression in ("", "GZIP", "ZLIB"):
        rio.convert_samples(PAYLOADS, folder / f"payloads{compression}", compression=compression)
    found = ask(python, "tensorflow", folder, *SPLITS)
    yield "payloads, plain, GZIP and ZLIB", found["payloads"] == [[payload.hex() for payload in PAYLOADS]] * 3
    yield "a SequenceExample", found["sample"] == sample | {"image": pixels.tolist(), "tensor": tensor.tolist()}
    yield "columns", found["table"] == {name: column.tolist() for name, column in table.items()}
    for first, second in itertools.permutations(("tensorflow", "torchrec_io.payloads.messages as ours")):
        script = f"import {first}, {second}; ours.message_class('Record'); tensorflow.train.Example()"
        done = subprocess.run(
            [*shlex.split(python), "-c", script], cwd=Path(rio.__file__).parent.parent, capture_output=True
        )
        yield f"importing {first.partition('.')[0]} first", done.returncode == 0
    for split, ids in zip(SPLITS, found["splits"], strict=True):
        yield f"TFDS split {split}", sorted(rio.from_tfds(folder / "tfds", split).column("id").tolist()) == ids


def mxnet(python, folder):
    pixels, png = RNG.integers(0, 256, (3, 4, 3), np.uint8), io.BytesIO()
    PIL.Image.fromarray(pixels).save(png, "PNG")
    rio.convert_samples(PAYLOADS, folder / "payloads.rec", format="mxnet")
    rio.convert_samples(
        [{"image": png.getvalue(), "label": label} for label in (7, [1.5, 2])], folder / "images.rec", format="mxnet"
    )
    found = ask(python, "mxnet", folder)
    yield (
        "payloads, in order and by key",
        found["in order"] == found["by key"] == [payload.hex() for payload in PAYLOADS],
    )
    yield "images and labels", found["images"] == [[[7], pixels.tolist()], [[1.5, 2], pixels.tolist()]]


def pyrecordio(python, folder):
    for compression in (None, "snappy", "gzip"):
        [path] = rio.convert_samples(PAYLOADS, folder / str(compression), format="chunked", compression=compression)
        yield (
            f"payloads, compression {compression}",
            ask(python, "pyrecordio", path) == [payload.hex() for payload in PAYLOADS],
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    oracles, failures = (tensorflow, mxnet, pyrecordio), 0
    for oracle in oracles:
        parser.add_argument(f"--{oracle.__name__}", metavar="PYTHON")
    pythons = vars(parser.parse_args())
    if not any(pythons.values()):
        parser.error("name at least one library's Python")
    for oracle in (oracle for oracle in oracles if pythons[oracle.__name__]):
        with tempfile.TemporaryDirectory() as folder:
            for what, equal in oracle(pythons[oracle.__name__], Path(folder)):
                print(f"{oracle.__name__}: {what}: {'ok' if equal else 'FAILED'}")
                failures += not equal
    return failures


if __name__ == "__main__":
    sys.exit(main())
