"""torchvision's Faster R-CNN or Mask R-CNN, on records of the TensorFlow Object Detection API.

python detection.py --masks                                  on made-up pictures
python detection.py 'coco_train.record-*' --classes 91 --size 800 --backbone resnet50
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.transforms import v2

import torchrec_io as rio

EDGES = [f"image/object/bbox/{edge}" for edge in ("xmin", "ymin", "xmax", "ymax")]


def features_of(with_masks):
    target = {
        "boxes": rio.Boxes(key=EDGES, normalized=True),
        "labels": rio.Int64((None,), key="image/object/class/label", default=[]),
    }
    if with_masks:
        target["masks"] = rio.Mask(key="image/object/mask", shape=(None,))
    return {"image": rio.Image(key="image/encoded"), "target": target}


def made_up_sample(rng):
    """Up to two squares on noise, red for class 1 and green for class 2."""
    image, labels = rng.integers(0, 70, (64, 96, 3), np.uint8), rng.integers(1, 3, rng.integers(0, 3))
    boxes, masks = np.zeros((len(labels), 4)), np.zeros((len(labels), 64, 96), np.uint8)
    for place, label in enumerate(labels):
        left, top = 48 * place + rng.integers(0, 16), rng.integers(0, 32)
        boxes[place] = left, top, left + 32, top + 32
        masks[place, top : top + 32, left : left + 32] = 1
        image[masks[place] == 1, label - 1] = 255
    boxes = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=(64, 96))
    return {"image": image, "target": {"boxes": boxes, "labels": labels, "masks": masks}}


def labels_of(sample):
    return sample["target"]["labels"]


def as_lists(samples):
    """Detectors take a list of images and a list of targets."""
    return [sample["image"] for sample in samples], [sample["target"] for sample in samples]


def make_model(options):
    backbone = resnet_fpn_backbone(
        backbone_name=options.backbone, weights=None, norm_layer=torch.nn.BatchNorm2d, trainable_layers=5
    )
    sizes = {"min_size": options.size, "max_size": options.size * 5 // 3}
    # Small pictures hold few regions that are worth a look.
    regions = {"box_batch_size_per_image": 8 if options.size < 128 else 512}
    return (detection.MaskRCNN if options.masks else detection.FasterRCNN)(
        backbone, options.classes, **sizes, **regions
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards", nargs="?", help="a pattern, folder or URL")
    parser.add_argument("--masks", action="store_true", help="train Mask R-CNN")
    parser.add_argument("--classes", type=int, default=3, help="with the background, which is 0")
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--size", type=int, default=64, help="of the shorter side")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--workers", type=int, default=0, help="processes that collate the batches")
    parser.add_argument("--picture", type=Path, help="save the first batch here, with its boxes")
    options = parser.parse_args()
    if options.shards is None:
        options.shards, rng = Path(tempfile.mkdtemp(), "made-up.record"), np.random.default_rng(0)
        rio.convert_samples([made_up_sample(rng) for _ in range(8)], options.shards, features=features_of(True))

    steps = [
        v2.RandomHorizontalFlip(),
        v2.ClampBoundingBoxes(),
        v2.SanitizeBoundingBoxes(labels_getter=labels_of),
        v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True),
    ]
    stream = rio.IterableRecordDataset(
        options.shards, features_of(options.masks), transform=v2.Compose(steps), shuffle=True
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = rio.RecordLoader(
        stream, options.batch_size, collate_fn=as_lists, num_workers=options.workers, device=device
    )
    if options.picture:
        rio.show(loader).save(options.picture)

    torch.manual_seed(0)
    model = make_model(options).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4)
    for epoch in range(options.epochs):
        total = 0
        for images, targets in loader:
            loss = sum(model(images, targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    main()
