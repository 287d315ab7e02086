import hashlib
import random

import numpy as np
import pytest

from torchrec_io.order.shares import Order, Placement, extend_history


def turns(order, edges, history, rank, world_size, first=0):
    share = order.share(0, history, Placement(rank, world_size))
    windows = list(share.windows(first, edges))
    assert sum(len(window.indexes) for window in windows) == max(share.length - first, 0)
    return [int(index) for window in windows if window.valid for index in window.indexes]


@pytest.mark.parametrize("kind, shuffle", [("dealt", False), ("shard", False), ("shard", True)])
@pytest.mark.parametrize("seed", range(60))
def test_each_record_comes_once_across_any_changes_of_world_size(kind, shuffle, seed):
    rng = random.Random(seed)
    edges = np.cumsum([0, *(rng.randint(1, 30) for _ in range(rng.randint(1, 60)))])
    order = Order(int(edges[-1]), seed, shuffle, "pad", rng.randint(1, 9), rng.randint(1, 70), blocks=kind)
    blocks, history, seen = edges if kind == "shard" else None, (), []
    for taken in (rng.randint(1, 40), rng.randint(1, 40), rng.randint(1, 9), order.size):
        world_size = rng.randint(1, 5)
        for rank in range(world_size):
            own = turns(order, blocks, history, rank, world_size)
            assert turns(order, blocks, history, rank, world_size, first=3) == own[3:]
            assert kind == "shard" or own == sorted(own)
            seen += own[:taken]
        history = extend_history(history, world_size, taken)
    assert sorted(seen) == list(range(order.size))


def test_dealt_ranks_are_never_more_than_a_round_apart():
    order = Order(1003, 0, False, "drop", 10, 45, blocks="dealt")
    steps = np.array([turns(order, None, ((3, 25),), rank, 4) for rank in range(4)])
    assert np.ptp(steps[:, 10:], axis=0).max() == 30


def test_shard_order_reads_sixteen_shards_from_their_starts_and_keeps_its_order():
    order, edges = Order(6400, 7, True, "pad", 1, 160, blocks="shard"), np.arange(0, 6401, 100)
    own = turns(order, edges, (), 1, 2)
    assert len({index // 100 for index in own[:160]}) == 16
    assert {index % 100 for index in own[:160]} == set(range(10))
    assert hashlib.sha256(str(own).encode()).hexdigest()[:12] == "1754a04f506a"
