"""DistributedDataParallel that resumes in the middle of an epoch, on any number of processes.

torchrun --nproc-per-node 2 ddp.py run/      stop it at any time, and run it again
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.nn  # before the group exists, or it keeps gloo's threads alive until Python exits
from synthetic import write_points
from torch.nn.parallel import DistributedDataParallel

import torchrec_io as rio

FEATURES = {"id": rio.Int64(), "x": rio.Float((4,)), "label": rio.Int64()}


def jitter(points):
    return points + 0.1 * torch.randn(4)


def train(folder, epochs=2, after_step=lambda epoch, batch: None):
    cuda = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if cuda else torch.device("cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    if dist.get_rank() == 0 and not (folder / "val-0").exists():
        write_points(folder)
    dist.barrier()

    stream = rio.IterableRecordDataset(folder / "train-*", FEATURES, shuffle=True, transform={"x": jitter})
    loader = rio.RecordLoader(stream, 4, device=device)
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(4, 2).to(device))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    parts, checkpoint, first_epoch = (
        {"model": model, "optimizer": optimizer, "loader": loader},
        folder / "checkpoint.pt",
        0,
    )
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first_epoch = saved["epoch"]

    for epoch in range(first_epoch, epochs):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["x"]), batch["label"]).backward()
            optimizer.step()
            if dist.get_rank() == 0:  # one rank's state restores them all
                torch.save(
                    {name: part.state_dict() for name, part in parts.items()} | {"epoch": epoch}, folder / "new.pt"
                )
                (folder / "new.pt").replace(checkpoint)
            after_step(epoch, batch)

    # Every rank takes the same steps, and each record comes once.
    totals = torch.zeros(2, device=device)
    for batch in rio.RecordLoader(rio.IterableRecordDataset(folder / "val-*", FEATURES), 4, device=device):
        right = model.module(batch["x"]).argmax(1) == batch["label"]
        step = torch.tensor([right.sum(), len(right)], device=device)
        dist.all_reduce(step)
        totals += step
    if dist.get_rank() == 0:
        print(f"validation: {totals[0]:.0f} right of {totals[1]:.0f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the shards and the checkpoint")
    train(parser.parse_args().folder)
