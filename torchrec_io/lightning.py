"""A Lightning data module. It needs the extra `lightning`."""

# No postponed annotations here: LightningCLI reads them.
import sys
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from .features.spec_text import with_specs_parsed
from .features.specs import Valid
from .order.state import StateError
from .pytorch.iterable import IterableRecordDataset
from .pytorch.loader import RecordLoader
from .pytorch.stream import core_of

if not TYPE_CHECKING and "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import LightningDataModule  # its Trainer takes no class of the other package
else:
    from lightning.pytorch import LightningDataModule

__all__ = ["RecordDataModule"]


class RecordDataModule(LightningDataModule):
    """Train, validation, test and predict loaders from one configuration.

    `features` maps names to specs, or to their text, such as "Int64()"; `val_features` and the like replace it for
    one split. Only training is shuffled, and only it gets `train_transform`. Evaluation gives every rank the same
    steps and adds the feature "valid", which is False for the few records that only fill a slot.
    `stream_options` go to each IterableRecordDataset, and `loader_options` to each RecordLoader.
    """

    def __init__(
        self,
        train: str | list[str] | None = None,
        val: str | list[str] | None = None,
        test: str | list[str] | None = None,
        predict: str | list[str] | None = None,
        *,
        features: Any = None,
        val_features: Any = None,
        test_features: Any = None,
        predict_features: Any = None,
        train_transform: Any = None,
        eval_transform: Any = None,
        batch_size: int = 32,
        eval_batch_size: int | None = None,
        seed: int = 0,
        num_workers: int = 0,
        stream_options: dict[str, Any] | None = None,
        loader_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size
        self._sources = {"train": train, "val": val, "test": test, "predict": predict}
        chosen = {"train": features, "val": val_features, "test": test_features, "predict": predict_features}
        self._features = {split: with_specs_parsed(features if own is None else own) for split, own in chosen.items()}
        self._train_transform, self._eval_transform = train_transform, eval_transform
        self._stream_options = {"seed": seed, **(stream_options or {})}
        self._loader_options = {"num_workers": num_workers, **(loader_options or {})}
        self._train_loader: RecordLoader | None = None
        self._loaded: Mapping[str, Any] | None = None

    def _stream(self, split: str) -> IterableRecordDataset:
        source, features = self._sources[split], self._features[split]
        if source is None:
            raise ValueError(f"This RecordDataModule has no {split} data. Pass {split}= to it.")
        options: dict[str, Any] = {"shuffle": True, "transform": self._train_transform, **self._stream_options}
        if split != "train":
            options |= {"shuffle": False, "transform": self._eval_transform, "remainder": "pad"}
            if isinstance(features, Mapping) and not isinstance(features.get("valid", Valid()), Valid):
                raise ValueError(
                    "Evaluation adds the feature 'valid'. Read yours under another name, with key='valid'."
                )
            if isinstance(features, Mapping):
                features = {**features, "valid": Valid()}
            elif self.trainer and self.trainer.world_size > 1:
                warnings.warn(
                    "Without a dict of features there is no 'valid', so a few records may count twice.", stacklevel=2
                )
        return IterableRecordDataset(source, features, **options)

    def _evaluation_loader(self, split: str) -> RecordLoader:
        options: dict[str, Any] = self._loader_options | {"drop_last": False, "batch_transform": None}
        return RecordLoader(self._stream(split), self.eval_batch_size or self.batch_size, **options)

    def prepare_data(self) -> None:
        for split, source in self._sources.items():
            if source is not None:
                self._stream(split)

    def train_dataloader(self) -> RecordLoader:
        self._train_loader = RecordLoader(self._stream("train"), self.batch_size, **self._loader_options)
        # Lightning restores loaders too, but not one that `estimated_stepping_batches` made early.
        loaded, self._loaded = self._loaded, None
        if loaded and loaded["mid_epoch"] and loaded["global_batch_size"] != self._global_batch_size():
            raise StateError(
                f"This checkpoint is from the middle of an epoch with {loaded['global_batch_size']} "
                "records a step, and "
                f"this run has {self._global_batch_size()}. Lightning would miscount the rest of the epoch. Keep "
                "batch_size times the number of devices the same, or resume from the end of an epoch."
            )
        if loaded:
            self._train_loader.load_state_dict(loaded["loader"])
        return self._train_loader

    def val_dataloader(self) -> RecordLoader | list[RecordLoader]:
        return [] if self._sources["val"] is None else self._evaluation_loader("val")

    def test_dataloader(self) -> RecordLoader:
        return self._evaluation_loader("test")

    def predict_dataloader(self) -> RecordLoader:
        return self._evaluation_loader("predict")

    def _global_batch_size(self) -> int:
        assert self._train_loader is not None
        return self.batch_size * core_of(self._train_loader.stream).ranks.placement().world_size

    def state_dict(self) -> dict[str, Any]:
        if self._train_loader is None or self.trainer is None:
            return dict(self._loaded or {})
        batches = self.trainer.fit_loop.epoch_loop.batch_progress.current.ready
        return {
            "loader": self._train_loader.state_dict(),
            "global_batch_size": self._global_batch_size(),
            "mid_epoch": 0 < batches < self.trainer.num_training_batches,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._loaded = state_dict
