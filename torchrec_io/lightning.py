"""A Lightning data module. It needs the extra `lightning`."""

# No postponed annotations here: LightningCLI reads them.
import dataclasses
import functools
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .features.spec_text import with_specs_parsed
from .features.specs import Valid
from .lightning_callback import restore, saved
from .order.shares import Placement
from .pytorch.datasets.iterable import IterableRecordDataset
from .pytorch.datasets.map_style import RecordDataset
from .pytorch.loader.record_loader import RecordLoader
from .pytorch.loader.stream import Stream, core_of
from .pytorch.transforms.processing import Processing

if not TYPE_CHECKING and "pytorch_lightning" in sys.modules and "lightning.pytorch" not in sys.modules:
    from pytorch_lightning import LightningDataModule  # its Trainer takes no class of the other package
else:
    from lightning.pytorch import LightningDataModule

if TYPE_CHECKING:
    from .pytorch.datasets.argument_types import Features, SampleTransform
else:
    Features = SampleTransform = Any  # only under Any does LightningCLI build whatever its YAML describes

__all__ = ["RecordDataModule"]

_Data = str | list[str] | Stream | Callable[[], Any] | None
_EvaluationData = str | list[str] | dict[str, Any] | Stream | Callable[[], Any] | None


def _is_paths(data: Any) -> bool:
    if isinstance(data, RecordDataset):
        raise TypeError("RecordDataModule takes streams. Make an IterableRecordDataset in place of this RecordDataset.")
    if isinstance(data, list | tuple) and not all(isinstance(path, str | os.PathLike) for path in data):
        raise TypeError("A list holds paths. For several loaders give a dict of streams, and for one give their mix().")
    return not (data is None or isinstance(data, Stream | Mapping) or callable(data))


def _parts_of(data: Any) -> list[Any]:
    return list(data.values()) if isinstance(data, Mapping) else [data]


def _loader(stream: Stream, batch_size: int, options: Mapping[str, Any]) -> RecordLoader:
    return RecordLoader(stream, None if core_of(stream).plan.is_bucketed else batch_size, **options)


class RecordDataModule(LightningDataModule):
    """Train, validation, test and predict loaders from one configuration.

    Evaluation gives each record once, in equal steps. It adds the feature "valid", which is False only where a record
    stands in for a damaged one, or where no batch can be split. Ranks come from the trainer's strategy.

    Args:
        train: Paths, which are then shuffled; any stream, which keeps its settings; or a function that returns either.
        val: The same, not shuffled. A dict of them gives several loaders.
        test: As `val`.
        predict: As `val`.
        features: For paths. A spec may be text, such as "Int64()", for LightningCLI's YAML.
        val_features: In place of `features`, for that split.
        test_features: Likewise.
        predict_features: Likewise.
        train_transform: For training, unless its stream has a transform.
        eval_transform: For the other splits.
        as_tuple: Batches are tuples of these features. Name "valid" to get it.
        batch_size: For each device. A stream of buckets has its own.
        eval_batch_size: If evaluation's differs.
        seed: For paths.
        num_workers: Of each loader.
        stream_options: For paths: further arguments of IterableRecordDataset.
        loader_options: Further arguments of RecordLoader. Of these two, shuffling, `remainder`, `drop_last` and
            `batch_transform` apply to training only.

    Example:
        >>> from torchrec_io.lightning import RecordDataModule
        >>> data = RecordDataModule("train/*", "val/*", features=features, batch_size=16)
    """

    def __init__(
        self,
        train: _Data = None,
        val: _EvaluationData = None,
        test: _EvaluationData = None,
        predict: _EvaluationData = None,
        *,
        features: Features = None,
        val_features: Features = None,
        test_features: Features = None,
        predict_features: Features = None,
        train_transform: SampleTransform = None,
        eval_transform: SampleTransform = None,
        as_tuple: Sequence[str] | None = None,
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
        self._as_tuple = self._stream_options.pop("as_tuple", as_tuple)
        self._train_loader: RecordLoader | None = None
        self._loaded: Mapping[str, Any] | None = None
        if isinstance(train, Mapping):
            raise TypeError("Training takes one stream. Make one of several with torchrec_io.mix().")
        own_features = {split: own for split, own in chosen.items() if split != "train"}
        for_all = {"features": features, "seed": seed or None, "stream_options": stream_options}
        self._refuse_unused(for_all, own_features)

    def _refuse_unused(self, for_all: Mapping[str, Any], own_features: Mapping[str, Any]) -> None:
        """Settings that are for paths, where there are only streams."""
        given = {split: _parts_of(data) for split, data in self._sources.items() if data is not None}
        with_paths = {split for split, parts in given.items() for part in parts if _is_paths(part) or callable(part)}
        only_streams = given.keys() - with_paths
        unused = [f"{split}_features" for split in only_streams if own_features.get(split) is not None]
        if given and only_streams == given.keys():
            unused += [name for name, value in for_all.items() if value is not None]
        if unused:
            raise ValueError(f"{unused[0]} is for data that is given as paths. Pass it to the stream instead.")

    def _open(self, split: str, paths: Any) -> Stream:
        options: dict[str, Any] = {"shuffle": True, **self._stream_options}
        if split != "train":
            options |= {"shuffle": False, "transform": None, "remainder": "auto"}
        return IterableRecordDataset(paths, self._features[split], **options)

    def _placement(self) -> Placement | None:
        if self.trainer is None:
            return None
        # Ranks that share a tensor-parallel model have the same data-parallel rank.
        found = self.trainer.distributed_sampler_kwargs
        return Placement(found["rank"], found["num_replicas"]) if found else Placement(0, 1)

    def _stream(self, split: str, data: Any) -> Stream:
        if data is None:
            raise ValueError(f"This RecordDataModule has no {split} data. Pass {split}= to it.")
        stream = self._open(split, data) if _is_paths(data) else data
        if not isinstance(stream, Stream):
            raise TypeError(f"The {split} data must be paths or a stream; got a {type(stream).__name__}.")
        adapted = functools.partial(self._adapted, split=split)
        stream = stream._variant(adapted, self._placement(), evaluates=split != "train")
        core = core_of(stream)
        if split == "train" and not _is_paths(data) and not any(source.options.shuffle for source in core.plan.sources):
            warnings.warn("The training stream is not shuffled. Pass shuffle=True to it.", stacklevel=2)
        return stream

    def _adapted(self, processing: Processing, split: str) -> Processing:
        name, transform = ("train", self._train_transform) if split == "train" else ("eval", self._eval_transform)
        if transform is not None and processing.transform is not None:
            raise ValueError(f"The {split} stream has a transform, and {name}_transform is another. Give only one.")
        if self._as_tuple and processing.as_tuple and tuple(self._as_tuple) != tuple(processing.as_tuple):
            raise ValueError(f"The {split} stream and the data module differ in as_tuple. Give only one.")
        as_tuple = self._as_tuple or processing.as_tuple
        own_valid = processing.found_specs.get(("valid",))
        has_other_valid = own_valid is not None and not isinstance(own_valid, Valid)
        if split != "train" and has_other_valid:
            raise ValueError("Evaluation adds the feature 'valid'. Read yours under another name, with key='valid'.")
        wants_valid = split != "train" or ("valid" in (as_tuple or ()) and not has_other_valid)
        transform = processing.transform if transform is None else transform
        adds_valid = wants_valid and bool(processing.found_specs)
        return dataclasses.replace(processing, transform=transform, as_tuple=as_tuple, adds_valid=adds_valid)

    def _data(self, split: str) -> Any:
        data = self._sources[split]
        return data() if callable(data) else data

    def _evaluation_loaders(self, split: str) -> RecordLoader | dict[str, RecordLoader]:
        options: dict[str, Any] = self._loader_options | {"drop_last": False, "batch_transform": None}

        def loader_of(data: Any) -> RecordLoader:
            stream = self._stream(split, data() if callable(data) else data)
            return _loader(stream, self.eval_batch_size or self.batch_size, options)

        data = self._data(split)
        return {name: loader_of(part) for name, part in data.items()} if isinstance(data, Mapping) else loader_of(data)

    def prepare_data(self) -> None:
        for split, data in self._sources.items():
            for paths in filter(_is_paths, _parts_of(data)):
                self._open(split, paths)

    def train_dataloader(self) -> RecordLoader:
        stream = self._stream("train", self._data("train"))
        self._train_loader = _loader(stream, self.batch_size, self._loader_options)
        # Lightning restores loaders too, but not one that `estimated_stepping_batches` made early.
        loaded, self._loaded = self._loaded, None
        if loaded:
            restore(self._train_loader, loaded)
        return self._train_loader

    def val_dataloader(self) -> RecordLoader | dict[str, RecordLoader] | list[RecordLoader]:
        return [] if self._sources["val"] is None else self._evaluation_loaders("val")

    def test_dataloader(self) -> RecordLoader | dict[str, RecordLoader]:
        return self._evaluation_loaders("test")

    def predict_dataloader(self) -> RecordLoader | dict[str, RecordLoader]:
        return self._evaluation_loaders("predict")

    def state_dict(self) -> dict[str, Any]:
        if self._train_loader is None or self.trainer is None:
            return dict(self._loaded or {})
        return saved(self._train_loader, self.trainer)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._loaded = state_dict
