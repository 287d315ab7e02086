"""Lightning on two ranks and a mix of TFDS folders: lightning_mix.py FOLDER first|second

The first run trains straight through, and then again until it kills itself. The second resumes.
"""

import json
import os
import signal
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy

import torchrec_io as rio
from torchrec_io.lightning import RecordDataModule

data = Path(sys.argv[1])
ON_TWO = {"devices": 2, "accelerator": "cpu", "logger": False}


class Model(lightning.LightningModule):
    def __init__(self, last_step=None):
        super().__init__()
        self.linear, self.last_step = torch.nn.Linear(1, 1), last_step

    def configure_model(self):
        pass

    def predict_step(self, batch):
        return batch["id"].tolist()

    def training_step(self, batch):
        if self.global_step == self.last_step:
            self.trainer.strategy.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
        return self.linear(batch["id"][:, None]).sin().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def mixed():
    return rio.mix([rio.from_tfds(data / name, "train", shuffle=True) for name in "ab"], [3, 1], epoch_size=50)


def train(name, last_step=None):
    torch.manual_seed(0)
    model, latest = Model(last_step), data / name / "latest.ckpt"
    saver = ModelCheckpoint(data / name, "latest", every_n_train_steps=3, enable_version_counter=False)
    trainer = lightning.Trainer(max_epochs=3, strategy="ddp", callbacks=[saver], **ON_TWO)
    module = RecordDataModule(mixed, train_transform={"id": lambda number: number + torch.rand(())}, batch_size=4)
    trainer.fit(model, module, ckpt_path=latest if latest.exists() else None)
    if trainer.is_global_zero:
        (data / f"{name}.json").write_text(json.dumps([parameter.tolist() for parameter in model.parameters()]))


if sys.argv[2] == "first":
    train("straight")
    train("killed", last_step=11)
else:
    train("killed")
    trainer = lightning.Trainer(strategy=ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2), **ON_TWO)
    seen = trainer.predict(
        Model(), RecordDataModule(predict=rio.from_tfds(data / "b", "train")), return_predictions=True
    )
    (data / f"tensor-parallel-{trainer.global_rank}.json").write_text(json.dumps(seen))
