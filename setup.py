"""Declares the C extensions. Except in a wheel for others, all are optional: the package has a Python path."""

import os
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

if sys.platform == "win32":
    sys.exit("torchrec_io runs on Linux and macOS. On Windows, install it in WSL 2.")

# The buffer protocol joined the stable ABI in Python 3.11. Free-threaded builds have no stable ABI.
STABLE_ABI = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")
NATIVE = Path("torchrec_io/_native")
# The first keeps floats the same on every CPU. The others let loops over them be vectorized, and change no result.
FLOAT_FLAGS = ["-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"]


def extension(name, libraries=()):
    return Extension(
        f"torchrec_io._native._{name}",
        sorted(map(str, NATIVE.glob(f"{name}/*.c"))),
        depends=sorted(map(str, NATIVE.rglob("*.h"))),
        libraries=list(libraries),
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
        extra_compile_args=["-O3", "-std=gnu11", "-fvisibility=hidden", *FLOAT_FLAGS],
        py_limited_api=STABLE_ABI,
        optional=os.environ.get("TORCHREC_IO_REQUIRE_NATIVE") != "1",
    )


setup(
    ext_modules=[extension("records"), extension("pixels", ["m"]), extension("jpeg", ["jpeg"])],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
