"""Train a small CNN from TFRecord shards.

python quickstart.py                       writes its own small shards first
python quickstart.py 'train/*.tfrec' --image image/encoded --label image/class/label
"""

import argparse
import io
import tempfile
import time

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import nn
from torchvision.transforms import v2

import torchrec_io as rio

SIDE = 32


def write_shards(folder):
    """JPEGs of a disc, a frame or a cross. This file stands alone, so that it can be copied anywhere."""
    rng = np.random.default_rng(0)
    with rio.RecordWriter(f"{folder}/shapes-%05d.tfrec", records_per_shard=500) as writer:
        for label in rng.integers(0, 3, 2000).tolist():
            image, jpeg = Image.fromarray(rng.integers(0, 70, (64, 64, 3), np.uint8)), io.BytesIO()
            (x, y), pen = rng.integers(22, 42, 2).tolist(), ImageDraw.Draw(image)
            box, colour = (x - 16, y - 16, x + 16, y + 16), tuple(rng.integers(130, 256, 3).tolist())
            if label == 0:
                pen.ellipse(box, colour)
            elif label == 1:
                pen.rectangle(box, outline=colour, width=3)
            else:
                pen.line([box[:2], box[2:], (x, y), (x - 16, y + 16), (x + 16, y - 16)], colour, 3)
            image.save(jpeg, "JPEG")
            writer.write({"image": jpeg.getvalue(), "label": label})
    return f"{folder}/shapes-*.tfrec"


def small_cnn(classes):
    layers = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.GroupNorm(4, outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


def train(source, image_key, label_key, epochs):
    features = {"image": rio.Image(key=image_key), "label": rio.Int64(key=label_key)}
    augment = v2.Compose([v2.RandomResizedCrop(SIDE, scale=(0.7, 1)), v2.RandomHorizontalFlip()])
    stream = rio.IterableRecordDataset(source, features, shuffle=True, transform={"image": augment})
    plain = rio.IterableRecordDataset(source, features, transform={"image": v2.Resize((SIDE, SIDE))})
    if stream.num_records < 2:
        raise SystemExit(f"{source} has {stream.num_records} records: too few to train on some and test on others.")
    classes = torch.from_numpy(np.unique(stream.column("label")))
    held_out = np.random.default_rng(0).permutation(stream.num_records) % 5 == 0
    train_loader, test_loader = (
        rio.RecordLoader(stream.select(~held_out), 32),
        rio.RecordLoader(plain.select(held_out), 256),
    )

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = small_cnn(len(classes)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)

    def logits_and_targets(batch):
        return model(batch["image"].to(device) / 255), torch.searchsorted(classes, batch["label"]).to(device)

    for epoch in range(epochs):
        start = time.perf_counter()
        for batch in train_loader:
            loss = nn.functional.cross_entropy(*logits_and_targets(batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        rate = (~held_out).sum() / (time.perf_counter() - start)
        print(f"epoch {epoch}: loss {loss.item():.3f}, {rate:,.0f} records/s with training")
    with torch.no_grad():
        right = sum(
            int((logits.argmax(1) == targets).sum()) for logits, targets in map(logits_and_targets, test_loader)
        )
    print(f"held-out accuracy: {right / held_out.sum():.1%} (chance is {1 / len(classes):.1%})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", nargs="*", help="your shards: files, a folder or a glob")
    parser.add_argument("--image", default="image", help="the feature that holds the encoded image")
    parser.add_argument("--label", default="label", help="the feature that holds the class number")
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            train(options.source or write_shards(scratch), options.image, options.label, options.epochs)
        except (rio.RecordError, OSError) as error:
            raise SystemExit(f"{type(error).__name__}: {error}") from None
