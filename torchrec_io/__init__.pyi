# The public names. `__init__.py` imports each on first use, and type checkers read them here.
from .converters.converting import convert_records as convert_records, convert_samples as convert_samples
from .converters.image_files import (
    convert_image_folders as convert_image_folders,
    convert_labeled_images as convert_labeled_images,
)
from .converters.tables import convert_table as convert_table
from .errors import (
    CorruptRecordError as CorruptRecordError,
    CropError as CropError,
    FeatureError as FeatureError,
    ImageError as ImageError,
    LimitError as LimitError,
    RecordError as RecordError,
)
from .features.specs import (
    Audio as Audio,
    Boxes as Boxes,
    Bytes as Bytes,
    Decoded as Decoded,
    Float as Float,
    Hashed as Hashed,
    Image as Image,
    Int64 as Int64,
    KeyPoints as KeyPoints,
    Lookup as Lookup,
    Mask as Mask,
    Raw as Raw,
    RecordNumber as RecordNumber,
    Spec as Spec,
    TensorProto as TensorProto,
    Text as Text,
    Valid as Valid,
)
from .inspection.preview import show as show
from .order.state import StateError as StateError
from .pytorch.batches.padding import Padded as Padded, Ragged as Ragged, pad as pad
from .pytorch.datasets.base import Shard as Shard
from .pytorch.datasets.bucketed import bucket as bucket
from .pytorch.datasets.iterable import IterableRecordDataset as IterableRecordDataset
from .pytorch.datasets.map_style import RecordDataset as RecordDataset
from .pytorch.datasets.mixture import Mixture as Mixture, mix as mix
from .pytorch.datasets.packed import pack as pack
from .pytorch.datasets.stepping import Step as Step, steps as steps
from .pytorch.datasets.tfds_datasets import from_tfds as from_tfds
from .pytorch.loader.record_loader import RecordLoader as RecordLoader
from .pytorch.loader.stats import LoaderStats as LoaderStats
from .pytorch.loader.stream import Stream as Stream
from .pytorch.transforms.albumenting import albumentations as albumentations
from .pytorch.transforms.views import Views as Views
from .storage.files import FileChangedError as FileChangedError
from .writing.writer import RecordWriter as RecordWriter

__version__: str
