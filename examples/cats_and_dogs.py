"""Class folders become raw 224x224 RGB records, which are shuffled, batched and shown as a grid.

python cats_and_dogs.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from synthetic import as_jpeg, draw_shape

import torchrec_io as rio

CLASSES = ["cat", "dog"]


def main(folder):
    rng = np.random.default_rng(0)
    for label, name in enumerate(CLASSES):  # shapes stand in for the animals
        (folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        for number in range(20):
            (folder / "photos" / name / f"{number}.jpg").write_bytes(as_jpeg(draw_shape(label, rng, (300, 250))[0]))
    paths = rio.convert_image_folders(
        folder / "photos", folder / "pets.tfrec", size=(224, 224), raw=True, overwrite=True
    )

    features = {"image": rio.Raw("uint8", (224, 224, 3)), "label": rio.Int64()}
    batch = next(iter(rio.RecordLoader(rio.IterableRecordDataset(paths, features, shuffle=True), 16)))
    rio.show(batch, class_names=CLASSES).save(folder / "grid.png")
    print(f"batch {tuple(batch['image'].shape)} with labels {batch['label'].tolist()} is in {folder / 'grid.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()))
