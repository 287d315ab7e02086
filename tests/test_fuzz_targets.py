"""The fuzzers' seeds, a few seeded mutations of them, and every input that once failed."""

import random
from pathlib import Path

import pytest
from fuzz import targets
from parsing_cases import mutated

from torchrec_io import _native


@pytest.mark.parametrize("name", targets.TARGETS)
def test_a_target_holds(needs_c, monkeypatch, name):
    if name == "jpeg" and _native.jpeg is None:
        pytest.skip("libjpeg-turbo was not found when the package was built")
    monkeypatch.setenv("TORCHREC_IO_MAX_IMAGE_PIXELS", "4e6")
    monkeypatch.setenv("TORCHREC_IO_MAX_INFLATED_BYTES", "4e6")
    rng, seeds = random.Random(0), targets.SEEDS[name]
    found = [path.read_bytes() for path in sorted(Path(targets.__file__).with_name("found").glob(f"{name}-*"))]
    for data in (*seeds, *found, *(mutated(rng, rng.choice(seeds)) for _ in range(200))):
        targets.TARGETS[name](data)
