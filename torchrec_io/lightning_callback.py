"""A callback that Lightning adds to every Trainer, through an entry point. It does nothing without our streams.

It gives them the trainer's epoch, and saves and restores their positions, under a RecordLoader or a stock DataLoader.
"""

from __future__ import annotations

import functools
import importlib
import sys
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pytorch.loader.record_loader import RecordLoader


def _global_batch_size(loader: Any) -> int:
    return (loader.batch_size or 1) * loader.stream._core.ranks.placement().world_size


def saved(loader: RecordLoader, trainer: Any) -> dict[str, Any]:
    is_mid_epoch = 0 < trainer.fit_loop.epoch_loop.batch_progress.current.ready < trainer.num_training_batches
    return {"loader": loader.state_dict(), "global_batch_size": _global_batch_size(loader), "mid_epoch": is_mid_epoch}


def restore(loader: RecordLoader, state: Mapping[str, Any]) -> None:
    from .order.state import StateError

    if state["mid_epoch"] and state["global_batch_size"] != _global_batch_size(loader):
        raise StateError(
            f"This checkpoint is from the middle of an epoch with {state['global_batch_size']} records a step, and "
            f"this run has {_global_batch_size(loader)}. Lightning would miscount the rest of the epoch. Keep "
            "batch_size times the number of devices the same, or resume from the end of an epoch."
        )
    loader.load_state_dict(state["loader"])


def _ours_among(loaders: Any) -> list[RecordLoader]:
    if f"{__package__}.pytorch.loader.serving" not in sys.modules:  # so there is no stream
        return []
    from torch.utils.data import DataLoader

    from ._util.trees import leaves_in
    from .pytorch.loader.serving import runs_its_passes

    loaders = leaves_in(loaders, lambda value: isinstance(value, DataLoader))
    return [inner for inner in map(runs_its_passes, loaders) if inner is not None]


class _StreamPositions:
    _loaded: list[dict[str, Any]] | None = None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        loaded, self._loaded, loaders = self._loaded, None, _ours_among(trainer.train_dataloader)
        if loaded and len(loaded) != len(loaders):
            raise ValueError(f"This checkpoint has {len(loaded)} streams, and this run trains on {len(loaders)}.")
        for loader, state in zip(loaders, loaded or (), strict=False):
            restore(loader, state)
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch ended")
        self.on_train_epoch_start(trainer, module)  # Lightning leaves that out for the epoch that it resumes in

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        for loader in _ours_among(trainer.train_dataloader):
            loader.set_epoch(0 if trainer.overfit_batches else trainer.current_epoch)

    def on_validation_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        loaders = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
        if trainer.world_size > 1 and _ours_among(loaders):
            from .pytorch.adapters.internals import count_in_floats

            count_in_floats(trainer)

    on_test_batch_end = on_validation_batch_end

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if states := self._loaded or [saved(loader, trainer) for loader in _ours_among(trainer.train_dataloader)]:
            checkpoint[__package__] = states

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        self._loaded = checkpoint.get(__package__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _callback, (self._package,), vars(self)  # type: ignore[attr-defined]


@functools.cache
def _class_for(package: str) -> type:
    return type("StreamPositions", (_StreamPositions, importlib.import_module(package).Callback), {"_package": package})


def _callback(package: str) -> Any:
    return _class_for(package)()


for_lightning = functools.partial(_callback, "lightning.pytorch")
for_pytorch_lightning = functools.partial(_callback, "pytorch_lightning")
