"""torchvision's LR-ASPP, with one transform for the image and its mask, on records as DeepLab writes them.

python segmentation.py                                                      on made-up pictures
python segmentation.py 'train-*.tfrecord' --classes 21 --size 512
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.models.segmentation import lraspp_mobilenet_v3_large
from torchvision.transforms import v2

import torchrec_io as rio

IGNORED = 255


def made_up_sample(rng):
    """A square on noise, red for class 1 and green for class 2."""
    image, mask = rng.integers(0, 70, (64, 80, 3), np.uint8), np.zeros((64, 80), np.uint8)
    label, left, top = rng.integers(1, 3), rng.integers(0, 32), rng.integers(0, 16)
    mask[top : top + 48, left : left + 48] = label
    image[mask > 0, label - 1] = 255
    return {"image": image, "mask": mask}


def joint_transform(size):
    steps = [
        v2.RandomResize(size * 3 // 4, size * 3 // 2),
        v2.RandomCrop(size, pad_if_needed=True, fill={tv_tensors.Mask: IGNORED, "others": 0}),
        v2.RandomHorizontalFlip(),
        v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}, scale=True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    return v2.Compose(steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shards", nargs="?", help="a pattern, folder or URL")
    parser.add_argument("--image-key", default="image/encoded")
    parser.add_argument("--mask-key", default="image/segmentation/class/encoded")
    parser.add_argument("--classes", type=int, default=3)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--workers", type=int, default=0, help="for any step that you add and that is not fused")
    parser.add_argument("--picture", type=Path, help="save the first batch here, with its masks")
    options = parser.parse_args()
    features = {"image": rio.Image(key=options.image_key), "mask": rio.Mask(key=options.mask_key)}
    if options.shards is None:
        options.shards, rng = Path(tempfile.mkdtemp(), "made-up.tfrecord"), np.random.default_rng(0)
        rio.convert_samples([made_up_sample(rng) for _ in range(32)], options.shards, features=features)

    stream = rio.IterableRecordDataset(options.shards, features, transform=joint_transform(options.size), shuffle=True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    loader = rio.RecordLoader(stream, options.batch_size, num_workers=options.workers, device=device)
    if options.picture:
        rio.show(loader).save(options.picture)

    torch.manual_seed(0)
    model = lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=options.classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    for epoch in range(options.epochs):
        right = counted = 0
        for batch in loader:
            scores = model(batch["image"])["out"]
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, batch["mask"], ignore_index=IGNORED).backward()
            optimizer.step()
            right += (scores.argmax(1) == batch["mask"]).sum().item()
            counted += (batch["mask"] != IGNORED).sum().item()
        print(f"epoch {epoch}: pixel accuracy: {right / counted:.1%}")


if __name__ == "__main__":
    main()
