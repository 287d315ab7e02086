"""Lightning, with exact validation and checkpoints that resume in the middle of an epoch.

python with_lightning.py run/ --devices 2      stop it at any time, and run it again
"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from synthetic import write_points

import torchrec_io as rio
from torchrec_io.lightning import RecordDataModule


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 2)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.linear(batch["x"]), batch["label"])

    def validation_step(self, batch):
        right = self.linear(batch["x"]).argmax(1) == batch["label"]
        self.log("accuracy", right.float().mean(), sync_dist=True, batch_size=len(right))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)


def jitter(points):
    return points + 0.1 * torch.randn(4)


def train(folder, devices=1, callbacks=()):
    if not (folder / "val-0").exists():
        write_points(folder)
    features = {"id": rio.Int64(), "x": rio.Float((4,)), "label": rio.Int64()}
    data = RecordDataModule(
        f"{folder}/train-*", f"{folder}/val-*", features=features, train_transform={"x": jitter}, batch_size=4
    )
    checkpoint = ModelCheckpoint(folder, "latest", every_n_train_steps=3, enable_version_counter=False)
    trainer = lightning.Trainer(
        max_epochs=2,
        devices=devices,
        accelerator="cuda" if torch.cuda.device_count() >= devices else "cpu",
        strategy="ddp" if devices > 1 else "auto",
        callbacks=[checkpoint, *callbacks],
        logger=False,
    )
    torch.manual_seed(0)
    model, latest = Classifier(), folder / "latest.ckpt"
    trainer.fit(model, data, ckpt_path=latest if latest.exists() else None)
    trainer.print(f"validation accuracy: {trainer.callback_metrics['accuracy']:.4f}")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the shards and the checkpoint")
    parser.add_argument("--devices", type=int, default=1)
    train(**vars(parser.parse_args()))
