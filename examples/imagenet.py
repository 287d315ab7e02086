"""A timm model with its own recipe and MixUp, exact validation, and resuming in the middle of an epoch.

torchrun --nproc-per-node 2 imagenet.py run/                                on made-up pictures
torchrun --nproc-per-node 8 imagenet.py run/ --train 'train-*' --val 'validation-*' --model resnet50 \\
    --classes 1000 --size 224 --batch-size 128 --epochs 90

Stop it at any time, and run it again. It needs `pip install timm`.
"""

import argparse
import functools
import io
import os
from pathlib import Path

import numpy as np
import PIL.Image
import timm
import timm.data
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import torchrec_io as rio


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the checkpoint, and any made-up shards")
    parser.add_argument("--train", help="a pattern, folder or URL of shards")
    parser.add_argument("--val", help="the same, for validation")
    parser.add_argument("--image-key", default="image/encoded")
    parser.add_argument("--label-key", default="image/class/label")
    parser.add_argument("--first-label", type=int, default=1, help="ImageNet's shards count classes from 1")
    parser.add_argument("--model", default="resnet10t")
    parser.add_argument("--classes", type=int, default=3)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=16, help="for each process; MixUp needs an even one")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--save-every", type=int, default=500, help="steps")
    options = parser.parse_args()
    if bool(options.train) != bool(options.val):
        parser.error("give both --train and --val, or neither")
    return options


def write_made_up_shard(path, count, options):
    """Each class is noise that is stronger in one colour."""
    rng = np.random.default_rng(count)
    with rio.RecordWriter(path, overwrite=True) as writer:
        for label in rng.integers(0, 3, count):
            pixels, jpeg = rng.integers(0, 100, (48, 64, 3), np.uint8), io.BytesIO()
            pixels[..., label] += 150
            PIL.Image.fromarray(pixels).save(jpeg, "JPEG")
            writer.write({options.image_key: jpeg.getvalue(), options.label_key: label + options.first_label})


def start_process_group():
    """Returns this process's device. Without torchrun, the group is this process alone."""
    has_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if has_gpus else torch.device("cpu")
    if has_gpus:
        torch.cuda.set_device(device)
    alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("nccl" if has_gpus else "gloo", **alone)
    return device


def mixed(mixup, first_label, batch):
    """The loader seeds this, so a resumed run mixes alike."""
    images, labels = batch
    return mixup(images, labels - first_label)


def make_loaders(options, device):
    features = {"image": rio.Image(key=options.image_key, output="pil"), "label": rio.Int64(key=options.label_key)}
    recipe = timm.data.create_transform(
        options.size, is_training=True, auto_augment="rand-m9-mstd0.5-inc1", re_prob=0.25, re_mode="pixel"
    )
    mixup = timm.data.Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, num_classes=options.classes)
    mix_up = functools.partial(mixed, mixup, options.first_label)
    train = rio.IterableRecordDataset(
        options.train, features, as_tuple=("image", "label"), transform=recipe, shuffle=True
    )
    val = rio.IterableRecordDataset(
        options.val, features, as_tuple=("image", "label"), transform=timm.data.create_transform(options.size)
    )
    return (
        rio.RecordLoader(train, options.batch_size, batch_transform=mix_up, drop_last=True, device=device),
        rio.RecordLoader(val, options.batch_size, device=device),
    )


@torch.no_grad()
def validate(model, loader, options, device):
    model.eval()
    for buffer in model.buffers():  # each rank has its own batch statistics
        dist.broadcast(buffer, 0)
    totals = torch.zeros(2, dtype=torch.int64, device=device)
    for images, labels in loader:
        is_right = model(images).argmax(1) == labels - options.first_label
        totals += torch.tensor([is_right.sum(), len(labels)], device=device)
    dist.all_reduce(totals)
    return totals.tolist()


def main(options, after_step=lambda step: None):
    device = start_process_group()
    is_first_rank, checkpoint = dist.get_rank() == 0, options.folder / "checkpoint.pt"
    options.folder.mkdir(parents=True, exist_ok=True)
    if options.train is None:
        options.train, options.val = options.folder / "train-0", options.folder / "validation-0"
        if is_first_rank and not options.val.exists():
            write_made_up_shard(options.train, 256, options)
            write_made_up_shard(options.val, 33, options)
        dist.barrier()
    train_loader, val_loader = make_loaders(options, device)

    torch.manual_seed(0)
    model = timm.create_model(options.model, num_classes=options.classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), options.learning_rate, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(train_loader))
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule, "loader": train_loader}
    first_epoch = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first_epoch = saved["epoch"]
    parallel_model = DistributedDataParallel(model)

    def save(epoch):
        if is_first_rank:  # one rank's state restores them all
            torch.save({name: part.state_dict() for name, part in parts.items()} | {"epoch": epoch}, f"{checkpoint}~")
            os.replace(f"{checkpoint}~", checkpoint)

    for epoch in range(first_epoch, options.epochs):
        model.train()
        for images, targets in train_loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel_model(images), targets).backward()
            optimizer.step()
            schedule.step()
            if schedule.last_epoch % options.save_every == 0:
                save(epoch)
            after_step(schedule.last_epoch)
        right, count = validate(model, val_loader, options, device)
        save(epoch + 1)
        if is_first_rank:
            print(f"epoch {epoch}, step {schedule.last_epoch}: accuracy: {right / count:.1%} of {count}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(parse_arguments())
