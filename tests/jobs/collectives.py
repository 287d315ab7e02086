"""On four ranks, with a collective in every step: collectives.py FOLDER"""

import json
import sys
from unittest import mock

import torch.distributed as dist
from support import ID_VALID, valid_ids
from torch.utils.data import ChainDataset, DataLoader

import torchrec_io as rio


def gathered(loader):
    """Each step's records on each rank. It would hang if ranks took different numbers of steps."""
    steps = []
    for batch in loader:
        steps.append([None] * 4)
        dist.all_gather_object(steps[-1], valid_ids([batch]))
    return steps


if __name__ == "__main__":
    streams = {
        name: rio.IterableRecordDataset(f"{sys.argv[1]}/{name}", ID_VALID, shuffle=True)
        for name in ("one", "three", "uneven")
    }
    dist.init_process_group("gloo")
    results = {name: gathered(rio.RecordLoader(stream, 4)) for name, stream in streams.items()}
    rank = dist.get_rank()
    paired = rio.IterableRecordDataset(f"{sys.argv[1]}/uneven", ID_VALID, shuffle=True, rank=rank % 2, world_size=2)
    results["paired"] = gathered(rio.RecordLoader(paired, 4))
    streams["uneven"].set_epoch(0)
    with mock.patch.dict("os.environ", RANK="0", WORLD_SIZE="1"):  # only the process group knows
        workers = {"num_workers": 1, "multiprocessing_context": "spawn"} if rank == 1 else {}
        results["spawned"] = gathered(DataLoader(ChainDataset([streams["uneven"]]), 4, **workers))
    if rank == 0:
        print(json.dumps(results))
    dist.destroy_process_group()
