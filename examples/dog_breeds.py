"""A labels.csv and JPEGs become 5 stratified folds of 5 GZIP shards, which are read back, resized and shown.

python dog_breeds.py [FOLDER]
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from synthetic import as_jpeg, draw_shape
from torchvision.transforms import v2

import torchrec_io as rio

BREEDS = ["beagle", "collie", "pug"]


def make_download(folder):
    """Laid out as a competition's: train/<id>.jpg and labels.csv. Shapes stand in for the dogs."""
    rng, lines = np.random.default_rng(0), ["id,breed"]
    (folder / "train").mkdir(parents=True, exist_ok=True)
    for label in [0] * 50 + [1] * 30 + [2] * 20:
        name = rng.bytes(8).hex()
        (folder / "train" / f"{name}.jpg").write_bytes(
            as_jpeg(draw_shape(label, rng, rng.integers(200, 400, 2).tolist())[0])
        )
        lines.append(f"{name},{BREEDS[label]}")
    (folder / "labels.csv").write_text("\n".join(lines))


def main(folder):
    make_download(folder)
    pattern = folder / "shards" / "fold_{fold}_shard_%d.tfrec"
    paths = rio.convert_labeled_images(
        folder / "labels.csv", folder / "train", pattern, folds=5, shards_per_fold=5, compression="gzip", overwrite=True
    )
    print(f"{len(paths)} shards")

    features, resize = {"image": rio.Image(), "label": rio.Int64()}, {"image": v2.Resize((256, 256))}
    for fold in range(5):
        labels = rio.RecordDataset(folder / "shards" / f"fold_{fold}_*", features).column("label")
        print(f"fold {fold}: {np.bincount(labels).tolist()}")
    training = rio.IterableRecordDataset(folder / "shards" / "fold_{1..4}_*", features, transform=resize, shuffle=True)
    batch = next(iter(rio.RecordLoader(training, 16)))
    rio.show(batch, class_names=json.loads((folder / "shards" / "classes.json").read_text())).save(folder / "grid.png")
    print(f"batch {tuple(batch['image'].shape)} is in {folder / 'grid.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()))
