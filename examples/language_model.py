"""A small transformer on packed rows, in which each token attends to its own document alone.

torchrun --nproc-per-node 2 language_model.py run/                         on made-up documents
torchrun --nproc-per-node 8 language_model.py run/ --shards 'c4-*' --key ids --vocabulary 32000 --eos 2 --width 2048

Stop it at any time, and run it again with any number of processes.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.nn  # before the group exists, or it keeps gloo's threads alive until Python exits
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import torchrec_io as rio

HEADS, FEATURES = 2, 32


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the checkpoint, and any made-up data")
    parser.add_argument("--shards", help="a pattern, folder or URL")
    parser.add_argument("--key", default="ids", help="the feature with each document's token ids")
    parser.add_argument("--vocabulary", type=int, default=64)
    parser.add_argument("--eos", type=int, default=1)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=4, help="for each process")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    return parser.parse_args()


def write_made_up_documents(path, options):
    """Each counts upward from somewhere."""
    rng = np.random.default_rng(0)
    with rio.RecordWriter(path) as writer:
        for start, length in rng.integers(1, (options.vocabulary, 60), (250, 2)):
            writer.write({options.key: (start + np.arange(length)) % (options.vocabulary - 2) + 2})


class LanguageModel(nn.Module):
    def __init__(self, vocabulary, width):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, FEATURES), nn.Embedding(width, FEATURES)
        self.layer = nn.TransformerEncoderLayer(FEATURES, HEADS, 4 * FEATURES, dropout=0, batch_first=True)
        self.scores = nn.Linear(FEATURES, vocabulary)

    def forward(self, ids, positions, segments):
        may_attend = (segments[:, :, None] == segments[:, None, :]).tril()
        hidden = self.tokens(ids) + self.positions(positions)
        return self.scores(self.layer(hidden, ~may_attend.repeat_interleave(HEADS, 0)))


def loss_of(model, batch):
    ids, segments = batch["ids"], batch["segment_ids"]
    scores = model(ids, batch["position_ids"], segments)
    losses = nn.functional.cross_entropy(scores[:, :-1].transpose(1, 2), ids[:, 1:], reduction="none")
    counts = (segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0) & batch["valid"][:, None]
    return (losses * counts).sum() / counts.sum().clamp(min=1)


def start_process_group():
    """Returns this process's device. Without torchrun, the group is this process alone."""
    has_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if has_gpus else torch.device("cpu")
    if has_gpus:
        torch.cuda.set_device(device)
    alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("nccl" if has_gpus else "gloo", **alone)
    return device


def train(model, loss_of, loader, options, after_step):
    """Resumes from the checkpoint, on any number of processes."""
    optimizer, checkpoint = torch.optim.AdamW(model.parameters(), 3e-3), options.folder / "checkpoint.pt"
    parts, first_epoch = {"model": model, "optimizer": optimizer, "loader": loader}, 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=loader.device)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first_epoch = saved["epoch"]
    parallel_model = DistributedDataParallel(model)
    for epoch in range(first_epoch, options.epochs):
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            loss = loss_of(parallel_model, batch)
            loss.backward()
            optimizer.step()
            if dist.get_rank() == 0 and step % options.save_every == 0:  # one rank's state restores them all
                torch.save(
                    {name: part.state_dict() for name, part in parts.items()} | {"epoch": epoch}, f"{checkpoint}~"
                )
                os.replace(f"{checkpoint}~", checkpoint)
                print(f"epoch {epoch}: loss {loss.item():.3f}", flush=True)
            after_step(batch)


def main(options, after_step=lambda batch: None):
    device = start_process_group()
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.shards is None:
        options.shards = options.folder / "documents.tfrec"
        if dist.get_rank() == 0 and not options.shards.exists():
            write_made_up_documents(options.shards, options)
        dist.barrier()
    features = {"ids": rio.Int64((None,), key=options.key), "valid": rio.Valid()}
    rows = rio.pack(
        rio.IterableRecordDataset(options.shards, features, shuffle=True), "ids", options.width, eos=options.eos
    )
    loader = rio.RecordLoader(rows, options.batch_size, device=device)

    torch.manual_seed(0)
    train(LanguageModel(options.vocabulary, options.width).to(device), loss_of, loader, options, after_step)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(parse_arguments())
