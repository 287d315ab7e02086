"""Runs both examples of derived samples for an epoch, and notes each sample: resized.py FOLDER [LAST_STEP]

With LAST_STEP, the first example stops there and the second is killed there.
"""

import contextlib
import hashlib
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import torch.distributed as dist
from support import ROOT

sys.path.insert(0, str(ROOT / "examples"))
import behaviour_cloning
import language_model


def run(example, folder, last_step=None):
    steps = []

    def after_step(batch):
        with (folder / f"seen-{dist.get_rank()}").open("a") as log:
            for row in batch["valid"].nonzero().ravel().tolist():
                print(
                    hashlib.sha256(b"".join(part[row].numpy().tobytes() for part in batch.values())).hexdigest(),
                    file=log,
                )
        steps.append(batch)
        if len(steps) == last_step:
            dist.barrier()
            if example is language_model:
                os.kill(os.getpid(), signal.SIGKILL)
            raise InterruptedError

    sys.argv[1:] = [str(folder), "--epochs=1", "--save-every=1"]
    if example is language_model:
        sys.argv.append("--vocabulary=4096")  # with few words, different documents give equal rows
    group = mock.patch.multiple(dist, init_process_group=mock.DEFAULT, destroy_process_group=mock.DEFAULT)
    with group, contextlib.suppress(InterruptedError):
        example.main(example.parse_arguments(), after_step)


root, last_step = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None
dist.init_process_group("gloo")
for example in (behaviour_cloning, language_model) if last_step else ():
    run(example, root / example.__name__ / "straight")
for example in (behaviour_cloning, language_model):
    run(example, root / example.__name__ / "resized", last_step)
dist.destroy_process_group()
