"""Loops as in PyTorch's ImageNet example and in Lightning's, with other dataset lines: usual_scripts.py SHARD"""

import json
import sys

import lightning
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torchvision import transforms

import torchrec_io as rio
from torchrec_io.lightning import RecordDataModule

FEATURES = {"image": rio.Image(output="pil"), "label": rio.Int64()}
criterion = torch.nn.CrossEntropyLoss()


def dataset(**options):
    transform = transforms.Compose([transforms.CenterCrop(4), transforms.ToTensor()])
    return rio.IterableRecordDataset(sys.argv[1], FEATURES, as_tuple=("image", "label"), transform=transform, **options)


def network():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 3))


def mean_loss(model, loader, reduces):
    total = torch.zeros(2)
    with torch.no_grad():
        for images, target in loader:
            total += torch.tensor([criterion(model(images), target).item() * images.size(0), images.size(0)])
    if reduces:
        dist.all_reduce(total)
    return (total[0] / total[1]).item()


def plain():
    model = torch.nn.parallel.DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    train_loader = DataLoader(dataset(shuffle=True), batch_size=8, num_workers=2)
    val_loader = DataLoader(dataset(), batch_size=8, shuffle=False, num_workers=2)
    for _ in range(2):
        for images, target in train_loader:
            optimizer.zero_grad()
            criterion(model(images), target).backward()
            optimizer.step()
        loss = mean_loss(model, val_loader, reduces=True)
    alone = mean_loss(model.module, DataLoader(dataset(rank=0, world_size=1), 33), reduces=False)
    return {"plain": loss, "plain, one process": alone}


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def training_step(self, batch):
        return criterion(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        return DataLoader(dataset(shuffle=True), batch_size=8)

    def val_dataloader(self):
        return DataLoader(dataset(), batch_size=8)


def with_lightning():
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    model, trainer = (
        Classifier(),
        lightning.Trainer(max_epochs=2, accelerator="cpu", devices=2, strategy="ddp", **quiet),
    )
    trainer.fit(model)
    figures = {"lightning": trainer.callback_metrics["loss"].item()}
    figures["data module"] = trainer.validate(model, RecordDataModule(val=dataset(), batch_size=8), verbose=False)[0][
        "loss"
    ]
    alone = DataLoader(dataset(rank=0, world_size=1), 33)
    return figures | {"lightning, one process": mean_loss(model.network, alone, reduces=False)}


dist.init_process_group("gloo")
results = plain() | with_lightning()
if dist.get_rank() == 0:
    print("RESULTS", json.dumps(results))
dist.barrier()
dist.destroy_process_group()
