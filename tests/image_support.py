"""Helpers of the tests of images and their transforms."""

import numpy as np
import PIL.Image
import skimage.data
import torch
from support import write
from torchvision import tv_tensors
from torchvision.transforms import v2

import torchrec_io as rio
from torchrec_io import _native
from torchrec_io._util.recycling import Recycler
from torchrec_io.images.decoding import ImageMaker
from torchrec_io.images.operations import Code
from torchrec_io.images.recipe import ImagePlan
from torchrec_io.images.rendering import Rendering
from torchrec_io.pytorch.transforms.fusion.splitting import split_feature

PHOTOS = [skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee()]


def psnr(a, b):
    return 10 * np.log10(255**2 / max(float(((a.float() - b.float()) ** 2).mean()), 1e-9))


def dataset_of(tmp_path, images, spec=None, transform=None):
    path = write(tmp_path / "images", [{"image": image} for image in images], overwrite=True)
    return rio.RecordDataset(path, {"image": spec or rio.Image()}, transform=transform and {"image": transform})


def small_photo(number, size, mode="RGB"):
    return PIL.Image.fromarray(PHOTOS[number]).resize(size[::-1]).convert(mode)


def as_tensor(image):
    if isinstance(image, PIL.Image.Image):
        return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1).contiguous()
    return torch.as_tensor(image)


def as_input(photo, output):
    """What an unfused transform gets."""
    return photo.copy() if output == "pil" else tv_tensors.Image(as_tensor(photo))


def recipe_of(transform, mode="RGB", output="tensor"):
    plan, rest, account = split_feature(rio.Image(mode, output=output), transform)
    assert rest is None, account
    return plan.recipes[0]


def seeds_for(count):
    return np.random.default_rng(0).integers(0, 2**63, count).astype(np.uint64)


def rendering_of(recipe, sizes, channels=3):
    failures = {}
    rendering = Rendering([recipe], [Recycler()], channels, np.array(sizes), seeds_for(len(sizes)), failures)
    assert not failures
    return rendering


def fused_results(transform, photo, output, count):
    maker = ImageMaker(photo.mode, ImagePlan((recipe_of(transform, photo.mode, output),)))
    pixels = as_tensor(photo).numpy()
    [results], failures = maker.transform([pixels] * count, len(pixels), seeds_for(count))
    assert not failures
    return list(map(as_tensor, results))


def drawn_steps(transform, size, count, output="tensor"):
    """For each of the seeds that `fused_results` uses, the code, option and values of each step."""
    program = recipe_of(transform, output=output).program
    traces = (_native.pixels.steps(program, size, seed) for seed in seeds_for(count).tolist())
    return [[(Code(code), option, values) for code, option, values in trace] for trace in traces]


def every_operation(output):
    """A transform that draws three of them, of any kind, for an image of any size."""
    modes = [v2.InterpolationMode(name) for name in ("bilinear", "bicubic", "nearest")]
    warp_modes = modes if output == "pil" else modes[::2]
    steps = [
        *(v2.RandomResizedCrop(size, interpolation=mode) for size in (1, (7, 45), 70) for mode in modes[:2]),
        *(v2.RandomAffine(180, (1, 1), (0.01, 4), (-89, 89, -89, 89), mode, fill=50) for mode in warp_modes),
        *(v2.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10, mode, fill=None) for mode in warp_modes),
        *(v2.RandomCrop(33, 3, True, padding_mode=mode) for mode in ("constant", "edge", "reflect", "symmetric")),
        *(v2.TrivialAugmentWide(interpolation=mode) for mode in warp_modes),
        v2.Resize(3, max_size=50),
        v2.CenterCrop((2, 40)),
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(),
        v2.ColorJitter(1, 1, 1, 0.5),
        v2.RandomGrayscale(1),
        v2.GaussianBlur((41, 5), (0.01, 9)),
        v2.RandomAdjustSharpness(2, 1),
        v2.RandomErasing(1, value=7),
    ]
    to_floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.RandomErasing(value="random")]
    return v2.Compose([*[v2.RandomChoice(steps)] * 3, *to_floats])
