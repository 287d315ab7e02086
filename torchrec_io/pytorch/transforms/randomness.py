"""Seeds the global generators for a user's transform, and puts them back afterwards."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


def seed_generators(seed: int) -> None:
    # torch.manual_seed would also seed every GPU, at a hundred times the cost.
    torch.default_generator.manual_seed(seed & 0xFFFFFFFF)
    # The three are one algorithm, so equal seeds would tie their draws together.
    np.random.seed(seed >> 32)
    random.seed(seed)


@contextlib.contextmanager
def generators_preserved() -> Iterator[None]:
    states = torch.default_generator.get_state(), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.default_generator.set_state(states[0])
        np.random.set_state(states[1])
        random.setstate(states[2])
