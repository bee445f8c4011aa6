"""Compare two pretrained models with PyTorch: outputs, every gradient, and the time to draw them.

    pip install torch transformers
    python scripts/pretrained.py [--pictures FOLDER]

It downloads timm/resnet18.a1_in1k and distilbert/distilgpt2, about 400 MB. Without timm, which
needs torchvision, the ResNet's weights go into the same network written in plain PyTorch.

Outputs must match in float32 and float64, and gradients in float64. Those in float32 are only
shown, since PyTorch's own can be further than the tolerance from the exact ones: it takes just one
of a million ReLUs whose input rounds to the other side of 0.
"""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

import mirrorgrad as mg
import mirrorgrad.nn.functional as F

RESNET, GPT = "timm/resnet18.a1_in1k", "distilbert/distilgpt2"
TOLERANCE, SECONDS_TO_DRAW = 1e-4, 5.0
OUTPUT = "the output"
Arrays = dict[str, np.ndarray]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x: Any) -> Any:
        out = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        out += self.downsample(x)
        return out.relu_()


class ResNet18(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
            for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Any) -> Any:
        x = self.maxpool(self.bn1(self.conv1(x)).relu_())
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def resnet() -> tuple[Any, Any]:
    try:
        import timm

        model = timm.create_model(f"hf-hub:{RESNET}", pretrained=True)
    except (ImportError, RuntimeError):
        model = ResNet18()
        model.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    return model.eval(), torch.randn(1, 3, 224, 224)


def gpt() -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    text = "The gradient of a sum is the sum of the gradients, and the rest is bookkeeping."
    ids = AutoTokenizer.from_pretrained(GPT)(text, return_tensors="pt").input_ids
    return AutoModelForCausalLM.from_pretrained(GPT).eval(), ids


def scores(output: Any) -> Any:
    return output["logits"] if isinstance(output, dict) else output


def gradients(module: Any, x: Any, labels: Any) -> tuple[Arrays, Arrays]:
    """The output, and each gradient of the cross-entropy: Mirrorgrad's, and then PyTorch's."""
    model = mg.from_torch(module, x)

    def loss(_: Any) -> Any:
        output = scores(model(x))
        return F.cross_entropy(output.reshape(labels.numel(), -1), labels.numpy()), output

    ours, output = mg.grad(loss, has_aux=True)(dict(model.named_parameters()))
    module.zero_grad()
    expected = scores(module(x))
    nn.functional.cross_entropy(expected.reshape(labels.numel(), -1), labels).backward()
    theirs = {name: p.grad.numpy().copy() for name, p in module.named_parameters()}
    return ours | {OUTPUT: output}, theirs | {OUTPUT: expected.detach().numpy()}


def errors(title: str, found: Arrays, expected: Arrays) -> np.ndarray:
    """Of the output and of the worst gradient, each relative to the tensor's largest value."""
    each = {name: np.abs(found[name] - e).max() / np.abs(e).max() for name, e in expected.items()}
    pair = np.array([each.pop(OUTPUT), np.max(list(each.values()))])
    print(f"  {title:<44} output {pair[0]:.1e}, worst of {len(each)} gradients {pair[1]:.1e}")
    return pair


def draws_in_time(module: Any, x: Any, path: Path | None) -> bool:
    started = time.perf_counter()
    picture = mg.draw(module, x)
    seconds = time.perf_counter() - started
    print(f"  converted and drawn in {seconds:.1f} s")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
    return "<svg" in picture.svg and seconds < SECONDS_TO_DRAW


def check(name: str, module: Any, x: Any, pictures: Path | None) -> bool:
    print(f"{name}, as {type(module).__module__}.{type(module).__name__}")
    is_quick = draws_in_time(module, x, pictures and pictures / f"{Path(name).name}.png")
    labels = torch.randint(1000, (len(x) if x.is_floating_point() else x.numel(),))
    ours, theirs = gradients(module, x, labels)
    ours_wide, exact = gradients(module.double(), x.double() if x.ndim == 4 else x, labels)
    wide = errors("float64, against PyTorch's float64:", ours_wide, exact)
    narrow = errors("float32, against PyTorch's float32:", ours, theirs)
    errors("float32, against PyTorch's float64:", ours, exact)
    errors("PyTorch's float32, against its own float64:", theirs, exact)
    return bool(is_quick and wide.max() < TOLERANCE and narrow[0] < TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare two pretrained models with PyTorch.")
    parser.add_argument("--pictures", type=Path, help="a folder to save the two pictures in")
    pictures = parser.parse_args().pictures
    torch.manual_seed(0)
    passed = [check(name, *load(), pictures) for name, load in ((RESNET, resnet), (GPT, gpt))]
    print("Both pass." if all(passed) else f"Over {TOLERANCE:g}, or over {SECONDS_TO_DRAW:g} s.")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
