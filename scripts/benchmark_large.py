"""The peak memory of training a 2B model, with no download: python -m scripts.benchmark_large

It has Qwen3-VL-2B's shapes and random weights. An update learns two images with five captions each.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from PIL import Image

import fairseq_fsic as fsic
from tests.vlm.models import large_shapes, save_model

MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
CAPTION = "a red circle on the left of a green square on white background"


def main() -> None:
    with tempfile.TemporaryDirectory() as work:
        folder, shapes = Path(work), {"vocab_size": 151936, "initializer_range": 0.02}
        torch.set_default_dtype(torch.bfloat16)
        model = save_model(folder / "model", "qwen3_vl", width=2048, build=large_shapes, **shapes)
        torch.set_default_dtype(torch.float32)
        pairs = {}
        for colour in ("red", "blue"):
            Image.new("RGB", (512, 512), colour).save(file := folder / f"{colour}.png")
            pairs[file] = [f"{CAPTION} {colour} {number}" for number in range(5)]
        data = fsic.prepare(pairs, encoder="pixels", out=folder / "data")
        flags = {"pretrained-model": model, "pretrained-precision": "bf16", "max-update": 2}
        command = fsic.training_command(data, folder / "run", recipe="pretrained", flags=flags)
        # Through a small process, as a child starts with its parent's peak.
        measured = [sys.executable, "-c", MEASURE, *command]
        peak = float(subprocess.check_output(measured).split()[-1])
    unit = 1 if sys.platform == "darwin" else 1024
    print(f"The training process peaked at {peak * unit / 1e9:.1f} GB of main memory.")


if __name__ == "__main__":
    main()
