"""A copy of the ImageNet example: straight through, and then on the same shards with a stop in its second epoch."""

import contextlib
import os
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import torch.distributed as dist
from support import ROOT

folder = Path(sys.argv[1])
example = runpy.run_path(shutil.copy(ROOT / "examples/imagenet.py", f"{folder}/copy{os.environ['RANK']}.py"))
dist.init_process_group("gloo")


def train(name, *arguments, last_step=None):
    def after_step(step):
        if step == last_step:
            raise InterruptedError

    sys.argv[1:] = [str(folder / name), "--epochs=2", "--save-every=5", *arguments]
    with (
        mock.patch.multiple(dist, init_process_group=mock.DEFAULT, destroy_process_group=mock.DEFAULT),
        contextlib.suppress(InterruptedError),
    ):
        example["main"](example["parse_arguments"](), after_step)
    dist.barrier()


train("straight")
shards = [f"--train={folder}/straight/train-*", f"--val={folder}/straight/validation-*"]
train("resumed", *shards, last_step=12)
train("resumed", *shards)
dist.destroy_process_group()
