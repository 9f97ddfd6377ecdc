"""Caption a folder on a Ray cluster: python ray_captions.py MODEL PHOTOS OUT --workers 2

Every node must have fairseq-fsic installed, and see the three paths.
"""

import argparse
from typing import Any

import ray

import fairseq_fsic as fsic


class Caption:
    """Each worker loads the model once."""

    def __init__(self, model: str) -> None:
        self.captioner = fsic.Captioner.load(model)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        found = list(self.captioner.stream(batch["bytes"], agreement=False))
        return {
            "image": batch["path"],
            "caption": [one[0].text if isinstance(one, list) else "" for one in found],
            "error": ["" if isinstance(one, list) else str(one) for one in found],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "photos", "out"):
        parser.add_argument(name)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--gpus", type=float, default=0, help="for each worker")
    args = parser.parse_args()
    images = ray.data.read_binary_files(
        args.photos, include_paths=True, file_extensions=["jpg", "jpeg", "png", "webp"]
    )
    images.map_batches(
        Caption,
        fn_constructor_args=[args.model],
        batch_size=32,
        num_gpus=args.gpus,
        compute=ray.data.ActorPoolStrategy(size=args.workers),
    ).write_parquet(args.out)


if __name__ == "__main__":
    main()
