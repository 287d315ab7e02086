"""Raw images whose shapes are in other features, with raw float32 boxes, come back equal.

python raw_arrays.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from synthetic import SHAPES, draw_shape

import torchrec_io as rio

# The same specs write and read. The writer fills in the features that the shapes name.
FEATURES = {
    "image": rio.Raw("uint8", ("image/height", "image/width", "image/channels"), key="image/encoded"),
    "boxes": rio.Raw("float32", ("boxes/count", 4), key="boxes/encoded"),
    "label": rio.Int64((None,)),
}


def make_sample(rng):
    """One to three shapes side by side."""
    labels, height = rng.integers(0, 3, rng.integers(1, 4)), int(rng.integers(60, 100))
    images, boxes = zip(*(draw_shape(label, rng, (64, height)) for label in labels), strict=True)
    shifts = np.arange(len(labels))[:, None] * [64, 0, 64, 0]
    return {"image": np.hstack(images), "boxes": (boxes + shifts).astype(np.float32), "label": labels}


def main(folder):
    rng = np.random.default_rng(0)
    samples = [make_sample(rng) for _ in range(12)]
    rio.convert_samples(samples, folder / "detection.tfrec", features=FEATURES, overwrite=True)

    dataset = rio.RecordDataset(folder / "detection.tfrec", FEATURES)
    equal = sum(
        all(np.array_equal(read[name].numpy(), given[name]) for name in FEATURES)
        for read, given in zip(dataset, samples, strict=True)
    )
    print(f"{equal} of {len(samples)} samples are equal after the round trip")
    boxes = dataset.collate([dataset[number] for number in range(4)])["boxes"]
    print(f"boxes of a batch: {tuple(boxes.values.shape)}, with lengths {boxes.lengths.tolist()}")
    rio.show(dataset, class_names=SHAPES).save(folder / "grid.png")
    print(f"see {folder / 'grid.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()))
