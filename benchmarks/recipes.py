"""The transform of each image workload, as its users write it."""

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# DINOv2's: each view's side, its share of the image's area, and its chances of blurring and of solarizing.
VIEWS = [(224, (0.32, 1.0), 1.0, 0.0), (224, (0.32, 1.0), 0.1, 0.2)] + [(96, (0.05, 0.32), 0.5, 0.0)] * 8


def recipe(workload):
    """One transform, or for `multicrop` a list of them."""
    import torch
    from torchvision import tv_tensors
    from torchvision.transforms import InterpolationMode, v2

    crop = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    to_floats = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]

    def view(side, area, blur, solarize):
        steps = [
            v2.RandomResizedCrop(side, area, interpolation=InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1)], p=0.8),
            v2.RandomGrayscale(p=0.2),
            v2.RandomApply([v2.GaussianBlur(9, sigma=(0.1, 2.0))], p=blur),
            v2.RandomSolarize(128, p=solarize),
        ]
        return v2.Compose(steps + to_floats)

    if workload == "normalize":
        return v2.Compose(crop + to_floats)
    if workload == "randaugment":
        policy = v2.RandAugment(num_ops=2, magnitude=9, interpolation=InterpolationMode.BILINEAR)
        return v2.Compose([*crop, policy, *to_floats, v2.RandomErasing(p=0.25)])
    if workload == "timm":
        import timm.data

        deit = {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25, "re_mode": "pixel"}
        return timm.data.create_transform(224, is_training=True, **deit)
    if workload == "multicrop":
        return [view(*settings) for settings in VIEWS]
    if workload == "detection":  # torchvision's for SSD
        placing = [v2.RandomZoomOut(), v2.RandomIoUCrop(), v2.RandomHorizontalFlip(), v2.Resize((320, 320))]
        return v2.Compose([v2.RandomPhotometricDistort(), *placing, v2.SanitizeBoundingBoxes(), *to_floats])
    if workload == "segmentation":  # torchvision's, for a base size of 375
        cut = v2.RandomCrop(352, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 0})
        return v2.Compose([v2.RandomResize(188, 750), v2.RandomHorizontalFlip(), cut, *to_floats])
    return v2.Compose(crop)
