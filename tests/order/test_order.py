"""Promises 1 to 4 as properties of the pure functions."""

import collections
import random

import numpy as np
import pytest

from torchrec_io.order.mixing import Pattern, quotas_of
from torchrec_io.order.permutation import permute
from torchrec_io.order.shares import REMAINDERS, GlobalShare, Order, Placement


def slots_of(order, epoch, history, placement):
    share = order.share(epoch, history, placement)
    if isinstance(share, GlobalShare):
        slots = list(zip(*(part.tolist() for part in share.slots(np.arange(share.length))), strict=True))
    else:
        slots = [(index, window.valid) for window in share.windows() for index in window.indexes.tolist()]
    assert len(slots) == share.length
    return slots


def random_order(rng):
    size = rng.choice([0, 1, 2, rng.randrange(70), rng.randrange(3000)])
    blocks = (rng.randrange(1, 60), rng.randrange(1, 1500)) if rng.random() < 0.6 else (0, 0)
    return Order(size, rng.randrange(99), rng.random() < 0.8, rng.choice(REMAINDERS), *blocks)


@pytest.mark.parametrize("seed", range(8))
def test_each_record_once_through_any_changes_of_world_size(seed):
    rng = random.Random(seed)
    for _ in range(40):
        order, history, seen = random_order(rng), (), []
        for stretch in range(stretches := rng.randrange(1, 5)):
            world = rng.choice([1, 2, 3, rng.randrange(1, 65)])
            ranks = [slots_of(order, 3, history, Placement(rank, world)) for rank in range(world)]
            assert len(set(map(len, ranks))) <= (2 if order.remainder in ("exact", "auto") else 1)
            assert sum(not valid for slots in ranks for _, valid in slots) < (world if order.remainder == "pad" else 1)
            taken = len(ranks[0]) if stretch == stretches - 1 else rng.randrange(len(ranks[0]) + 1)
            seen += [index for slots in ranks for index, valid in slots[:taken] if valid]
            history = order.advanced(history, world, taken)
            assert [slots_of(order, 3, history, Placement(rank, world)) for rank in range(world)] == [
                slots[taken:] for slots in ranks
            ]
        assert len(set(seen)) == len(seen)
        assert set(seen) <= set(range(order.size))
        assert order.size - len(seen) < (world if order.remainder == "drop" else 1)


@pytest.mark.parametrize("size", [1, 2, 1024, 1025, 1057, 50_000])
def test_permute_is_a_permutation(size):
    assert np.array_equal(np.sort(permute(np.arange(size), size, 7)), np.arange(size))


def test_small_shuffles_are_uniform():
    counts = collections.Counter(tuple(permute(np.arange(4), 4, key).tolist()) for key in range(4800))
    assert len(counts) == 24
    assert 150 < min(counts.values()) <= max(counts.values()) < 250


def test_large_shuffles_leave_no_pattern():
    order = permute(np.arange(100_000), 100_000, 1)
    for a, b in ((np.arange(100_000), order), (order[1:], order[:-1]), (order[317:], order[:-317])):
        cells = np.histogram2d(a, b, 20)[0]
        assert ((cells - cells.mean()) ** 2 / cells.mean()).sum() < 480  # chi-square with 361 degrees of freedom


def test_neighbouring_seeds_and_epochs_share_no_order():
    orders = {
        tuple(slots_of(Order(50, seed, True, "pad"), epoch, (), Placement(0, 1)))
        for seed in range(5)
        for epoch in range(5)
    }
    assert len(orders) == 25


def test_block_order_mixes_shards_that_are_sorted_by_class():
    order = Order(1_280_000, 0, True, "pad").in_blocks(110_000, 256 << 20)  # ImageNet
    classes = next(order.share(0, (), Placement(0, 8)).windows()).indexes[:256] // 1280
    assert len(set(classes.tolist())) > 45


def test_a_rank_plans_its_share_of_a_trillion_records_alone():
    order = Order(10**12, 0, True, "pad").in_blocks(100_000, 256 << 20)
    indexes = next(order.share(0, ((1024, 5000), (1000, 70)), Placement(500, 900)).windows()).indexes
    assert 0 < len(set(indexes.tolist())) == len(indexes) <= order.window_records


def test_a_mix_holds_its_weights_over_any_stretch():
    sources, turns = Pattern(quotas_of([0.7, 0.2, 0, 0.1]), 5).at(np.arange(262_000, 263_000))
    assert np.abs(np.bincount(sources) - [700, 200, 0, 100]).max() <= 8
    assert all((np.diff(turns[sources == source]) == 1).all() for source in range(4))
