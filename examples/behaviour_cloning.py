"""A robot policy on a mix of RLDS folders: two frames in, four actions out, each normalized by its quantiles.

torchrun --nproc-per-node 2 behaviour_cloning.py run/                      on two made-up robots
torchrun --nproc-per-node 8 behaviour_cloning.py run/ --size 224 \\
    --data bridge/1.0.0 steps/observation/image_0 --data fractal/0.1.0 steps/observation/image

Stop it at any time, and run it again with any number of processes.
"""

import argparse
import functools
import json
import os
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torchvision.transforms import v2

import torchrec_io as rio

HISTORY, HORIZON = [-1, 0], range(4)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the checkpoint, and any made-up data")
    parser.add_argument(
        "--data", nargs=2, action="append", metavar=("FOLDER", "IMAGE_KEY"), help="once for each dataset"
    )
    parser.add_argument("--size", type=int, default=16)
    parser.add_argument("--batch-size", type=int, default=4, help="for each process")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    return parser.parse_args()


def write_made_up_robot(folder, camera, speed):
    """An RLDS folder of 120 steps. Each action leads from a bright spot to the middle, in the robot's own units."""

    def node(kind, content):
        return {"type": f"tensorflow_datasets.core.features.{kind}", "content": content}

    rng, lengths = np.random.default_rng(speed), [10, 30, 15, 25, 40]
    specs = {f"steps/observation/{camera}": rio.Image(shape=(None,)), "steps/action": rio.Float((None, 2))}
    with rio.RecordWriter(folder / "robot-train.tfrecord-00000-of-00001", features=specs, overwrite=True) as writer:
        for length in lengths:
            spots = np.linspace(rng.uniform(0, 24, 2), (12.5, 12.5), length)
            frames = np.zeros((length, 32, 32, 3), np.uint8)
            for frame, (top, left) in zip(frames, spots.astype(int), strict=True):
                frame[top : top + 8, left : left + 8] = 255
            writer.write(dict(zip(specs, (list(frames), np.float32(speed * (12 - spots))), strict=True)))
    observation = node("FeaturesDict", {camera: node("Image", {"shape": [32, 32, 3], "dtype": "uint8"})})
    step = node(
        "FeaturesDict", {"observation": observation, "action": node("Tensor", {"shape": [2], "dtype": "float32"})}
    )
    (folder / "features.json").write_text(
        json.dumps(node("FeaturesDict", {"steps": node("Dataset", {"feature": step})}))
    )
    splits = [{"name": "train", "shardLengths": [len(lengths)]}]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "robot", "splits": splits}))


def normalized(action, low, high):
    return (2 * (action - low) / (high - low + 1e-8) - 1).clamp(-1, 1)


def steps_of(folder, image_key, size):
    """Every dataset's features get the same names, so that they mix. Returns the size of an action too."""
    features = {
        "image": rio.Step(image_key, HISTORY),
        "action": rio.Step("steps/action", HORIZON),
        "valid": rio.Valid(),
    }
    steps = rio.steps(rio.from_tfds(folder, "train", shuffle=True), features)
    low, high = torch.tensor(np.quantile(steps.column("action")[:, 0], [0.01, 0.99], axis=0), dtype=torch.float32)
    steps.transform = {
        "image": v2.Compose([v2.RandomResizedCrop(size, (0.9, 1)), v2.ToDtype(torch.float32, scale=True)]),
        "action": functools.partial(normalized, low=low, high=high),
    }
    return steps, len(low)


def loss_of(model, batch):
    errors = (model(batch["image"].flatten(1, 2)).view_as(batch["action"]) - batch["action"]).abs().mean(2)
    counts = ~batch["action_is_pad"] & batch["valid"][:, None]
    return (errors * counts).sum() / counts.sum().clamp(min=1)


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
    if options.data is None:
        cameras = {"arm": "image", "rover": "front"}
        for speed, (robot, camera) in enumerate(cameras.items(), 1):
            if dist.get_rank() == 0 and not (options.folder / robot / "dataset_info.json").exists():
                write_made_up_robot(options.folder / robot, camera, speed)
        dist.barrier()
        options.data = [(options.folder / robot, f"steps/observation/{camera}") for robot, camera in cameras.items()]
    streams, action_sizes = zip(*(steps_of(*pair, options.size) for pair in options.data), strict=True)
    sizes = [stream.num_records for stream in streams]
    loader = rio.RecordLoader(rio.mix(streams, sizes, epoch_size=sum(sizes)), options.batch_size, device=device)

    torch.manual_seed(0)
    seeing = [nn.Conv2d(3 * len(HISTORY), 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()]
    model = nn.Sequential(*seeing, nn.Linear(256, len(HORIZON) * action_sizes[0])).to(device)
    train(model, loss_of, loader, options, after_step)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(parse_arguments())
