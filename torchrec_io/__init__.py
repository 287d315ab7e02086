"""TFRecord and RecordIO shards for PyTorch training, without TensorFlow.

The names in `__all__`, `torchrec_io.lightning` and the `torchrec-io` command are public. Everything else is private.
"""

import importlib
import sys
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if sys.platform == "win32":
    raise ImportError("torchrec_io runs on Linux and macOS. On Windows, install it in WSL 2.")

if TYPE_CHECKING:
    from .converters.converting import convert_records, convert_samples
    from .converters.image_files import convert_image_folders, convert_labeled_images
    from .converters.tables import convert_table
    from .errors import CorruptRecordError, CropError, FeatureError, ImageError, LimitError, RecordError
    from .features.specs import (
        Audio,
        Boxes,
        Bytes,
        Decoded,
        Float,
        Hashed,
        Image,
        Int64,
        KeyPoints,
        Lookup,
        Mask,
        Raw,
        RecordNumber,
        Spec,
        TensorProto,
        Text,
        Valid,
    )
    from .inspection.preview import show
    from .order.state import StateError
    from .pytorch.batches.padding import Padded, Ragged, pad
    from .pytorch.datasets.base import Shard
    from .pytorch.datasets.bucketed import bucket
    from .pytorch.datasets.iterable import IterableRecordDataset
    from .pytorch.datasets.map_style import RecordDataset
    from .pytorch.datasets.mixture import Mixture, mix
    from .pytorch.datasets.packed import pack
    from .pytorch.datasets.stepping import Step, steps
    from .pytorch.datasets.tfds_datasets import from_tfds
    from .pytorch.loader.record_loader import RecordLoader
    from .pytorch.loader.stats import LoaderStats
    from .pytorch.loader.stream import Stream
    from .pytorch.transforms.albumenting import albumentations
    from .pytorch.transforms.views import Views
    from .storage.files import FileChangedError
    from .writing.writer import RecordWriter

# Imported on first use, so that the command line and the writer never wait for torch.
_MODULES = {
    "pytorch.loader.stream": ("Stream",),
    "pytorch.loader.stats": ("LoaderStats",),
    "pytorch.datasets.base": ("Shard",),
    "storage.files": ("FileChangedError",),
    "order.state": ("StateError",),
    "pytorch.batches.padding": ("Padded", "Ragged", "pad"),
    "pytorch.datasets.map_style": ("RecordDataset",),
    "pytorch.datasets.mixture": (
        "Mixture",
        "mix",
    ),
    "pytorch.datasets.iterable": ("IterableRecordDataset",),
    "pytorch.datasets.tfds_datasets": ("from_tfds",),
    "pytorch.datasets.bucketed": ("bucket",),
    "pytorch.datasets.packed": ("pack",),
    "pytorch.datasets.stepping": ("Step", "steps"),
    "pytorch.transforms.albumenting": ("albumentations",),
    "pytorch.transforms.views": ("Views",),
    "errors": ("CropError", "CorruptRecordError", "FeatureError", "ImageError", "LimitError", "RecordError"),
    "inspection.preview": ("show",),
    "features.specs": (
        "Spec",
        "Audio",
        "Decoded",
        "KeyPoints",
        "Boxes",
        "Hashed",
        "Lookup",
        "Bytes",
        "Float",
        "Image",
        "Int64",
        "Mask",
        "Raw",
        "RecordNumber",
        "TensorProto",
        "Text",
        "Valid",
    ),
    "pytorch.loader.record_loader": ("RecordLoader",),
    "converters.converting": ("convert_records", "convert_samples"),
    "converters.image_files": ("convert_image_folders", "convert_labeled_images"),
    "converters.tables": ("convert_table",),
    "writing.writer": ("RecordWriter",),
}

__all__ = [
    "Audio",
    "Boxes",
    "Bytes",
    "CorruptRecordError",
    "CropError",
    "Decoded",
    "FeatureError",
    "FileChangedError",
    "Float",
    "Hashed",
    "Image",
    "ImageError",
    "Int64",
    "IterableRecordDataset",
    "KeyPoints",
    "LimitError",
    "LoaderStats",
    "Lookup",
    "Mask",
    "Mixture",
    "Padded",
    "Ragged",
    "Raw",
    "RecordDataset",
    "RecordError",
    "RecordLoader",
    "RecordNumber",
    "RecordWriter",
    "Shard",
    "Spec",
    "StateError",
    "Step",
    "Stream",
    "TensorProto",
    "Text",
    "Valid",
    "Views",
    "albumentations",
    "bucket",
    "convert_image_folders",
    "convert_labeled_images",
    "convert_records",
    "convert_samples",
    "convert_table",
    "from_tfds",
    "mix",
    "pack",
    "pad",
    "show",
    "steps",
]


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
