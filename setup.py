"""Declares the two C extensions. Both are optional: without them the package runs on its Python path."""

import sys

from setuptools import Extension, setup

# The buffer protocol joined the stable ABI in Python 3.11.
STABLE_ABI = sys.version_info >= (3, 11)


def extension(name, sources, libraries=()):
    return Extension(
        f"torchrec_io._native.{name}",
        [f"torchrec_io/_native/{source}.c" for source in sources],
        depends=[f"torchrec_io/_native/{header}.h" for header in ("binding", "records", "pixels")],
        libraries=list(libraries),
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
        extra_compile_args=["-O3", "-std=gnu11", "-fvisibility=hidden"],
        py_limited_api=STABLE_ABI,
        optional=True,
    )


setup(
    ext_modules=[
        extension(
            "_records", ["records_module", "crc32c", "frames", "files", "parse", "pipeline", "encode", "permute"]
        ),
        extension("_jpeg", ["jpeg_module", "jpeg", "huffman", "resize"], ["jpeg", "m"]),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
