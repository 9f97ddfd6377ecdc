"""`pretrained` on this machine's device, with no download: python -m scripts.benchmark_device

The model has SmolVLM-500M's shapes and random weights, so it writes nonsense at the real cost.
"""

import argparse
import tempfile
import time
from pathlib import Path

import fairseq_fsic as fsic
from fairseq_fsic.data.scenes import write_scenes
from tests.vlm.models import default_shapes, save_model

TOKENS = 13  # in a usual sentence


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100, help="to caption")
    parser.add_argument("--updates", type=int, default=90)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        folder, shapes = Path(work), {"vocab_size": 49280, "initializer_range": 0.02}
        model = save_model(folder / "model", "idefics3", width=960, build=default_shapes, **shapes)
        write_scenes(scenes := folder / "scenes", pairs=60, unpaired=0, held_out=args.images)
        images, data = scenes / "images", folder / "data"
        fsic.prepare(pairs=scenes / "pairs.csv", images=images, encoder="pixels", out=data)
        files = sorted(images.glob("test-*"))
        for precision in ("auto", "bf16"):
            flags = {"pretrained-model": model, "pretrained-precision": precision}
            flags |= {"max-update": args.updates, "decode-max-len": TOKENS}
            start = time.perf_counter()
            run = fsic.train(data, folder / precision, recipe="pretrained", flags=flags)
            print(f"{precision}: training {time.perf_counter() - start:.0f} s", flush=True)
            for rerank in (True, False):
                captioner = fsic.Captioner.load(run.path, precision=precision, rerank=rerank)
                captioner.caption(files[0])  # which loads the weights
                start = time.perf_counter()
                captioner.caption(files)
                rate = len(files) / (time.perf_counter() - start)
                print(f"{precision}: {rate:.2f} images a second, {rerank=}", flush=True)


if __name__ == "__main__":
    main()
