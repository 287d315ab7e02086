"""Ranks that differ, and some that only seem to, on two ranks: agreement.py SHARDS"""

import json
import sys
from itertools import islice
from pathlib import Path

import torch.distributed as dist
from support import ID
from torch.utils.data import ChainDataset, DataLoader

import torchrec_io as rio
from torchrec_io.pytorch.loader import agreement

agreement._PATIENCE_SECONDS = 0.3
dist.init_process_group("gloo")
rank, shards, outcomes = dist.get_rank(), sorted(Path(sys.argv[1]).iterdir()), {}


def stream_of(source=shards, **options):
    return rio.IterableRecordDataset(source, ID, **{"shuffle": True, "seed": 10 * len(outcomes)} | options)


def train(case, dataset, **options):
    """With a collective in each step, until any rank has an error."""
    errors, batches = ["", ""], None
    for _ in range(8):
        try:
            batches = batches or iter(DataLoader(dataset, 2, **options))
            error = "" if next(batches) else "no batch"
        except rio.RecordError as found:
            error = str(found)
        dist.all_gather_object(errors, error)
        if any(errors):
            break
    outcomes[case] = max(errors)
    if any(errors):  # a real job would have ended
        agreement._posts.clear()


train("seed", stream_of(seed=1000 + rank))
train("shuffle", stream_of(shuffle=rank))
train("shard", stream_of(shards[: rank + 1]))
train("own files", stream_of(shards[rank]))
train("wrapped", ChainDataset([stream_of(seed=2000 + rank)]), num_workers=1)

stream = stream_of()
stream.set_epoch(rank)
train("epoch", stream)

stream = stream_of()
if rank == 0:
    list(DataLoader(stream, 2))
train("lone pass", stream)

first, second = rio.RecordLoader(stream_of(), 2), rio.RecordLoader(stream_of(), 2)
next(iter(first))
if rank == 0:
    second.load_state_dict(first.state_dict())
train("state", second.stream)

stream = stream_of()
if rank == 1:
    next(iter(DataLoader(stream, 2)))
train("look", stream)

loader = DataLoader(stream_of(), 2)
for turn in (0, 1):
    for _ in range(3 * (rank == turn)):
        list(loader)
    dist.barrier()
train("ahead", loader.dataset)

train("whole", stream_of(seed=rank, rank=0, world_size=1))

stream = stream_of()
if rank == 0:
    list(islice(DataLoader(stream_of(shards[0], shuffle=False), 2), 5))
train("lone evaluation", stream)

if rank == 0:
    print(json.dumps(outcomes))
dist.destroy_process_group()
