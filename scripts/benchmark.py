"""Time one update at the paper's COCO shapes: ours, a plain version, and the hardware's floor."""

import argparse
import json
import multiprocessing
import platform
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_fsic.common.allocator import keep_freed_memory
from fairseq_fsic.common.settings import read_settings
from fairseq_fsic.criterions.extra_terms import TERM_TYPES, ObjectiveSettings
from fairseq_fsic.criterions.inner_loop import refine
from fairseq_fsic.criterions.self_distillation import WeightedSum, pseudo_captions
from fairseq_fsic.kernels.products import ONEDNN, onednn_product
from fairseq_fsic.models.batches import Batch, Images, pack
from fairseq_fsic.models.caption_model import CaptionModel, ModelSettings
from fairseq_fsic.models.registry import architecture
from fairseq_fsic.retrieval.fitted import FittedParts, TrainingSample
from fairseq_fsic.text.symbols import EOS, PAD, UNK
from fairseq_fsic.training.recipes import recipe_flags
from scripts.costs import megabytes
from scripts.plain_update import plain_loss

WORDS, FEATURES, WIDTH, MEMBERS, IMAGES, CAPTIONS = 9488, 2048, 512, 3, 50, 250


def random_captions(count: int) -> Tensor:
    """10.4 words on average and 16 at most, with Zipf's frequencies."""
    lengths = (8 + torch.empty(count, 1).exponential_(1 / 2.6)).round().clamp(max=16)
    words = (1 / torch.arange(1.0, WORDS - UNK)).multinomial(17 * count, True).view(count, 17)
    steps = torch.arange(17)
    return (words + UNK + 1).masked_fill(steps == lengths, EOS).masked_fill(steps > lengths, PAD)


class Bench:
    """A recipe's model, optimiser and batch, at the paper's shapes."""

    def __init__(self, args: argparse.Namespace, recipe: str) -> None:
        keep_freed_memory()
        torch.manual_seed(0)
        torch.backends.cuda.matmul.allow_tf32 = True  # as in training
        self.args = args
        flags = {k.replace("-", "_"): v for k, v in recipe_flags(recipe, args.arch).items()}
        flags |= {"width": WIDTH, "ensemble_size": MEMBERS, "cuda_graphs": args.cuda_graphs}
        flags |= {"caption_warmup_updates": 0, "lambda_ramp_updates": 0}
        if recipe == "paper":
            flags["inner_steps"] = args.inner_steps
        students = [architecture(args.arch).build(flags, WORDS, FEATURES) for _ in range(MEMBERS)]
        self.model = CaptionModel(students, read_settings(ModelSettings, flags), FEATURES)
        fitted = FittedParts(self.sample, "predicted")
        if recipe != "paper":
            self.model.fit(fitted)
        self.settings = read_settings(ObjectiveSettings, flags)
        self.objective = WeightedSum([kind(self.settings) for kind in TERM_TYPES], seed=0)
        self.model.to(args.device).train()
        self.optimizer = torch.optim.Adam(self.model.students.parameters(), 2.5e-3, fused=True)
        self.images = self.random_images(IMAGES).to(args.device)
        self.tokens = random_captions(CAPTIONS).to(args.device)
        owners = torch.arange(CAPTIONS, device=args.device) // 5
        self.paired = random_captions(CAPTIONS).to(args.device)
        self.batch = Batch(self.images, self.paired, owners, self.images, self.tokens)

    def random_images(self, count: int) -> Images:
        return Images(torch.rand(count, self.args.regions, FEATURES))

    def sample(self) -> TrainingSample:
        """As large as training lets it be."""
        images = self.random_images(21_000 // self.args.regions + 1000)
        return TrainingSample(
            images, random_captions(55_000), None, torch.arange(5000) // 5, torch.arange(WORDS)
        )

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.args.device, torch.bfloat16, self.args.autocast == "bf16")

    def update(self, plain: bool = False) -> None:
        self.optimizer.zero_grad()
        with self.autocast():
            if plain:
                loss = plain_loss(self.model, self.batch, self.settings, 0)
            else:
                loss, _ = self.objective.forward(self.model, self.batch, 0)
        loss.backward()
        self.step()

    def step(self) -> None:
        torch.nn.utils.clip_grad_value_(self.model.students.parameters(), 0.1)
        # A rate of 0 does the same work, and every repeat then searches with the same model.
        self.optimizer.param_groups[0]["lr"] = 0.0
        self.optimizer.step()
        self.model.update_teachers()

    def search(self) -> Tensor:
        with self.autocast():
            return pseudo_captions(self.model, self.images, self.settings).tokens

    def inner_loop(self) -> None:
        with self.autocast():
            noise = torch.randn(CAPTIONS, self.args.regions, FEATURES, device=self.args.device)
            start = Images(self.settings.pseudo_sigma * noise)
            refine(self.model.teachers, start, pack(self.tokens), self.settings)

    def without_inner_loop(self) -> None:
        self.settings.inner_steps = 0
        self.update()
        self.settings.inner_steps = self.args.inner_steps

    def necessary_flop(self) -> float:
        """NIC's matrix products: none on padding, none twice, and one for each distinct word."""
        gates, output = 2 * WIDTH * 5 * WIDTH, 2 * WIDTH * WORDS
        image, step = 2 * FEATURES * WIDTH + gates, gates + output

        def forward(tokens: Tensor, images: int) -> int:
            return int(tokens.ne(PAD).sum()) * step + len(tokens.unique()) * gates + images * image

        found = self.search()
        pseudo = forward(found.masked_fill(found == EOS, PAD), IMAGES)
        pairs, captions = forward(self.paired, IMAGES), forward(self.tokens, CAPTIONS)
        inner = 2 * (int(self.tokens.ne(PAD).sum()) * step + CAPTIONS * image)
        students = 3 * (MEMBERS * pairs + pseudo + captions)  # backward costs twice the forward
        return self.args.inner_steps * inner + MEMBERS * pseudo + students


def seconds(work: Callable[[], Any], args: argparse.Namespace, repeats: int = 0) -> float:
    times = []
    for _ in range(repeats or args.repeats):
        start = time.perf_counter()
        work()
        if args.device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def best_rate(args: argparse.Namespace, library: str) -> float:
    """FLOP/s of a library's fastest large product, over shapes and layouts."""
    dtype, rates = torch.bfloat16 if args.autocast == "bf16" else torch.float32, []
    large = [(8192, 8192, 8192)] if args.device == "cuda" else []
    for m, k, n in [(2048, 2048, 2048), (2850, WIDTH, WORDS), (2850, WORDS, WIDTH), *large]:
        a, b, out = (
            torch.randn(s, dtype=dtype, device=args.device) for s in ((m, k), (k, n), (m, n))
        )
        products: list[Callable[[], Any]] = [
            partial(torch.mm, a, factor, out=out) for factor in (b, b.T.contiguous().T)
        ]
        if library == "onednn":
            products = [partial(onednn_product, a, weight) for weight in (b.T, b.T.contiguous())]
        elif library == "numpy":
            products = [partial(np.matmul, a.numpy(), b.numpy(), out=out.numpy())]
        rates += [2 * m * k * n / min(seconds(p, args, 1) for _ in range(4)) for p in products]
    return max(rates)


def measure_ours(args: argparse.Namespace) -> dict[str, Any]:
    bench = Bench(args, "paper")
    seconds(bench.update if args.device == "cuda" else bench.without_inner_loop, args, 2)
    results = {"update_s": seconds(bench.update, args)}
    results["peak_memory_mb"] = megabytes(resource.getrusage(resource.RUSAGE_SELF))
    if args.device == "cuda":
        results["peak_gpu_memory_mb"] = torch.cuda.max_memory_allocated() / 1e6
    search, step = seconds(bench.search, args), seconds(bench.step, args)
    rest = seconds(bench.without_inner_loop, args)
    # On a CPU, timing the inner loop alone would double the benchmark for the same figure.
    inner = seconds(bench.inner_loop, args) if args.device == "cuda" else results["update_s"] - rest
    results |= {"search_s": search, "inner_loop_s": inner, "students_s": rest - search - step}
    return results | {"optimizer_and_teachers_s": step, "flop": bench.necessary_flop()}


def measure_other(args: argparse.Namespace, recipe: str, plain: bool) -> float:
    bench = Bench(args, recipe)
    steps, bench.settings.inner_steps = bench.settings.inner_steps, 0
    bench.update(plain)  # warms up
    bench.settings.inner_steps = steps
    return seconds(partial(bench.update, plain), args, args.repeats if plain else 5)


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--inner-steps", type=int, default=100, help="N")
    parser.add_argument("--arch", default="fsic_nic", help="only NIC has a floor")
    parser.add_argument("--regions", type=int, default=1)
    parser.add_argument("--autocast", choices=["off", "bf16"], default="off")
    parser.add_argument("--cuda-graphs", choices=["on", "off"], default="off")
    parser.add_argument("--repeats", type=int, help="by default 1 on a CPU and 5 on a GPU")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    args.repeats = args.repeats or (5 if args.device == "cuda" else 1)

    results = in_own_process(measure_ours, args)
    flop, update, libraries = results.pop("flop"), results["update_s"], ["torch"]
    if (args.device, args.autocast) == ("cpu", "off"):  # which is fastest depends on the processor
        libraries += ["numpy", "onednn"] if ONEDNN else ["numpy"]
    rates = {library: best_rate(args, library) for library in libraries}
    rate = max(rates.values())
    plain, fast = measure_other(args, "paper", True), measure_other(args, "fast", False)
    floor = flop / rate if (args.arch, args.regions) == ("fsic_nic", 1) else None
    hardware = torch.cuda.get_device_name() if args.device == "cuda" else platform.machine()
    results |= {
        "plain_update_s": plain,
        "fast_update_s": fast,
        "best_gflop_per_s": rate / 1e9,
        **{f"{library}_gflop_per_s": own / 1e9 for library, own in rates.items()},
        "floor_s": floor,
        "speedup_over_plain": plain / update,
        "update_over_floor": floor and update / floor,
        "fast_speedup": update / fast,
        "hardware": f"{hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}",
    }
    if args.json:
        print(json.dumps(results))
    for name, value in {} if args.json else results.items():
        print(f"{name:<26}{value:.3f}" if isinstance(value, float) else f"{name:<26}{value}")


if __name__ == "__main__":
    main()
