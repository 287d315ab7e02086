"""Runs an example, notes each batch, and may kill itself: interrupted.py ddp|lightning FOLDER LAST_STEP"""

import json
import os
import signal
import sys
from pathlib import Path

import torch.distributed as dist
from support import ROOT

sys.path.insert(0, str(ROOT / "examples"))
example, folder, last_step = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
steps = 0


def after_step(epoch, batch):
    global steps
    with (folder / f"seen-{dist.get_rank()}").open("a") as log:
        print(json.dumps([epoch, batch["id"][batch.get("valid", ...)].tolist()]), file=log)
    if (steps := steps + 1) == last_step:
        dist.barrier()
        os.kill(os.getpid(), signal.SIGKILL)


if example == "ddp":
    import ddp

    ddp.train(folder, after_step=after_step)
else:
    import with_lightning
    from lightning.pytorch.callbacks import LambdaCallback

    callback = LambdaCallback(
        on_train_batch_end=lambda trainer, model, output, batch, index: after_step(trainer.current_epoch, batch)
    )
    model = with_lightning.train(folder, devices=2, callbacks=[callback])
    if model.global_rank == 0:
        (folder / "weights.json").write_text(json.dumps([parameter.tolist() for parameter in model.parameters()]))
