"""Classifies a photo with a pretrained ResNet-18, which is one graph and one launch.

Needs pillow, safetensors and huggingface_hub, and scikit-image for the default photo: Chelsea the cat, by Stefan
van der Walt, CC0. Without a GPU it compiles the same graph for an H100, and classifies with the NumPy reference.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cudnn_fe as fe

MODEL, LABELS = "timm/resnet18.a1_in1k", "microsoft/resnet-50"  # the second is read only for its class names
SIZE, CROP = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CHANNELS = 8  # tensor cores read 16 bytes of channels at a time, so RGB is padded with zeros

Array = NDArray[Any]
Tensor = fe.Tensor_attributes


def pad_channels(array: Array) -> Array:
    return np.pad(array, [(0, 0), (0, -array.shape[1] % CHANNELS), (0, 0), (0, 0)])


def as_pixels(photo: Array) -> Array:
    """(1, 224, 224, 8), in half precision."""
    return np.ascontiguousarray(pad_channels(photo).transpose(0, 2, 3, 1), np.float16)


def load_photo(path: str | None) -> Array:
    """Resize, crop and normalise as the model was evaluated: (1, 3, 224, 224), in single precision."""
    from PIL import Image, ImageOps

    if path is None:
        from skimage.data import chelsea

        photo = Image.fromarray(chelsea())
    else:
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    width, height = (int(side * int(SIZE / CROP) / min(photo.size)) for side in photo.size)
    left, top = round((width - SIZE) / 2), round((height - SIZE) / 2)
    photo = photo.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + SIZE, top + SIZE))
    pixels: Array = (np.asarray(photo) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def fetch(source: str, file_name: str) -> Path:
    """A file of a folder, or of a model on Hugging Face."""
    if Path(source).is_dir():
        return Path(source, file_name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(source, file_name))


def load_weights(source: str) -> dict[str, Array]:
    from safetensors.numpy import load_file

    return {name: array.astype(np.float32) for name, array in load_file(fetch(source, "model.safetensors")).items()}


def load_labels(source: str) -> list[str]:
    names = json.loads(fetch(source, "config.json").read_bytes())["id2label"]
    return [names[str(index)].split(",")[0] for index in range(len(names))]


class ResNet18:
    """The whole network as one graph, and so one plan. `options` are those of `Graph.compile`."""

    def __init__(self, weights: dict[str, Array], device: int | fe.DeviceProfile, **options: Any) -> None:
        g = self.graph = fe.Graph("ResNet-18", "float16", device=device)

        def convolution(x: Tensor, name: str, norm: str, stride: int = 1) -> Tensor:
            """The build folds the batch norm into the filter, and makes that channels-last."""
            w = g.constant(pad_channels(weights[f"{name}.weight"]).astype(np.float16))
            kinds = ("running_mean", "running_var", "weight", "bias")
            mean, variance, scale, bias = (g.constant(weights[f"{norm}.{x}"].reshape(1, -1, 1, 1)) for x in kinds)
            x = g.conv_fprop(x, w, padding=w.shape[2] // 2, stride=stride, name=name)
            return g.batchnorm_inference(x, mean, g.rsqrt(variance + 1e-5), scale, bias)

        photo = g.tensor([1, SIZE, SIZE, CHANNELS], name="photo")
        x = g.relu(convolution(photo.permute(0, 3, 1, 2), "conv1", "bn1", stride=2))
        x = g.resample(x, resampling_mode=fe.ResampleMode.MAXPOOL, window=3, stride=2, padding=1)[0]
        for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
            shortcut, stride = x, 2 if f"{block}.downsample.0.weight" in weights else 1
            if stride == 2:
                shortcut = convolution(x, f"{block}.downsample.0", f"{block}.downsample.1", stride).astype("float16")
            x = g.relu(convolution(x, f"{block}.conv1", f"{block}.bn1", stride))
            x = g.relu(convolution(x, f"{block}.conv2", f"{block}.bn2") + shortcut)
        w, b = (g.constant(weights[name].astype(np.float16)) for name in ("fc.weight", "fc.bias"))
        self.plan = g.compile([photo], [g.linear(x.astype("float16").mean((2, 3)), w, b)], **options)

    def on_reference(self, photo: Array) -> Array:
        values = fe.reference.evaluate(self.graph, {self.plan.inputs[0]: as_pixels(photo)})
        return values[self.plan.outputs[0]].ravel().astype(np.float32)

    def on_gpu(self, photo: Array, repeats: int = 200) -> tuple[Array, float]:
        """The logits, and the median seconds from a call until the GPU has finished."""
        import cupy

        pixels, stream, times = cupy.asarray(as_pixels(photo)), cupy.cuda.get_current_stream(), []
        for _ in range(repeats):
            start = time.perf_counter()
            logits = self.plan(pixels)
            stream.synchronize()
            times.append(time.perf_counter() - start)
        return logits.get().ravel().astype(np.float32), statistics.median(times)


def classify(weights: dict[str, Array], photo: Array) -> Array:
    try:
        gpu = fe.DeviceProfile.from_device(0)
    except fe.BackendError as error:
        print(f"No GPU: {str(error).split('. ')[0]}.")
        model = ResNet18(weights, fe.DeviceProfile.named("h100"))
        print(f"Compiled {model.plan.explain().splitlines()[0]}; classifying with the NumPy reference instead.")
        return model.on_reference(photo)
    model = ResNet18(weights, 0)
    logits, seconds = model.on_gpu(photo)
    print(f"{gpu.name}: one plan, launched by {model.plan.path}; {seconds * 1e6:.0f} microseconds a photo.")
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", help="an image file (default: a cat)")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face model, or a folder with model.safetensors")
    parser.add_argument("--labels", default=LABELS, help="the same, with a config.json that has id2label")
    options = parser.parse_args()
    try:
        photo, labels = load_photo(options.photo), load_labels(options.labels)
        logits = classify(load_weights(options.model), photo)
    except KeyError as error:
        sys.exit(f"error: the model or its labels lack {error}")
    except (OSError, ValueError, fe.Error) as error:
        sys.exit(f"error: {error}")
    odds = np.exp(logits - logits.max())
    for index in np.argsort(-logits)[:5]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
