"""Runs an example, notes each batch, and may kill itself: interrupted.py ddp|lightning FOLDER LAST_STEP

Lightning is slow to import and keeps its process group, so more pairs of FOLDER and LAST_STEP may follow for it.
"""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path

import torch.distributed as dist
from support import ROOT

sys.path.insert(0, str(ROOT / "examples"))


def noting(folder, last_step):
    steps = count(1)

    def after_step(epoch, batch):
        with (folder / f"seen-{dist.get_rank()}").open("a") as log:
            print(json.dumps([epoch, batch["id"].tolist()]), file=log)
        if next(steps) == last_step:
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)

    return after_step


def train_ddp(folder, after_step):
    import ddp

    ddp.train(folder, after_step=after_step)


def train_lightning(folder, after_step):
    import with_lightning
    from lightning.pytorch.callbacks import LambdaCallback

    callback = LambdaCallback(
        on_train_batch_end=lambda trainer, model, output, batch, index: after_step(trainer.current_epoch, batch)
    )
    model = with_lightning.train(folder, devices=2, callbacks=[callback])
    if model.global_rank == 0:
        (folder / "weights.json").write_text(json.dumps([parameter.tolist() for parameter in model.parameters()]))


train = {"ddp": train_ddp, "lightning": train_lightning}[sys.argv[1]]
for folder, last_step in zip(map(Path, sys.argv[2::2]), map(int, sys.argv[3::2]), strict=True):
    train(folder, noting(folder, last_step))
