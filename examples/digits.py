"""28x28 float digits, with train, validation and test modes from one config. Only training is augmented.

python digits.py [FOLDER]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

import torchrec_io as rio

FEATURES = {"image": rio.Float((1, 28, 28)), "label": rio.Int64()}
CONFIG = {
    "train": {"records": 2000, "batch_size": 32, "shuffle": True, "augment": True},
    "validation": {"records": 200, "batch_size": 100, "shuffle": False, "augment": False},
    "test": {"records": 200, "batch_size": 100, "shuffle": False, "augment": False},
}


def make_digits(count, rng):
    for label in rng.integers(0, 10, count).tolist():
        image = Image.new("L", (14, 14))
        ImageDraw.Draw(image).text((4, 1), str(label), 255)
        pixels = np.asarray(image.resize((28, 28)).rotate(rng.uniform(-15, 15))) / 255
        yield {"image": (pixels + rng.normal(0, 0.1, pixels.shape))[None], "label": label}


def shift(image):
    return image.roll(torch.randint(-1, 2, (2,)).tolist(), (1, 2))


def make_loader(folder, mode):
    settings = CONFIG[mode]
    transform = {"image": shift} if settings["augment"] else None
    stream = rio.IterableRecordDataset(folder / f"{mode}-*", FEATURES, shuffle=settings["shuffle"], transform=transform)
    return rio.RecordLoader(stream, settings["batch_size"])


@torch.no_grad()
def accuracy(model, loader):
    return torch.cat([model(batch["image"]).argmax(1) == batch["label"] for batch in loader]).float().mean()


def main(folder):
    rng = np.random.default_rng(0)
    for mode, settings in CONFIG.items():
        digits = make_digits(settings["records"], rng)
        rio.convert_samples(
            digits, folder / f"{mode}-%d.tfrec", features=FEATURES, records_per_shard=500, overwrite=True
        )
    loaders = {mode: make_loader(folder, mode) for mode in CONFIG}

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for epoch in range(3):
        for batch in loaders["train"]:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
        print(f"epoch {epoch}: validation {accuracy(model, loaders['validation']):.1%}")
    print(f"test accuracy: {accuracy(model, loaders['test']):.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp()))
