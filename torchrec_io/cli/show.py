"""`torchrec-io show`"""

from __future__ import annotations

import errno
import os
from argparse import Namespace
from pathlib import Path

from ..errors import printable
from ..inspection.preview import show
from ..storage.cache import atomic_write
from .opening import open_shards


def run(options: Namespace) -> None:
    if os.path.lexists(options.output) and os.path.getsize(options.output) and not options.overwrite:
        raise FileExistsError(
            errno.EEXIST, "It exists. Choose another name with -o, or pass --overwrite.", options.output
        )
    shards = open_shards(options)
    grid = show(shards, options.count, image=options.image, label=options.label, box_order=options.box_order)
    Path(options.output).parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(Path(options.output), 0o666) as out:
        grid.save(out, "PNG")
    print(printable(options.output))
