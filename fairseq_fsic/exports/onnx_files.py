"""The files of `fsic export --onnx`."""

import io
import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fairseq_fsic.common.errors import InputError, require_extra
from fairseq_fsic.common.identity import Identity
from fairseq_fsic.encoders.loading import find_encoder, load_backbone
from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.build import restore_model
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.models.checkpoint import Saved
from fairseq_fsic.models.decoder import select
from fairseq_fsic.models.registry import LOOKUP, PRETRAINED
from fairseq_fsic.readers.folders import SUFFIXES
from fairseq_fsic.retrieval import pooled


class _Start(nn.Module):
    """From one image's pixels to its direction and the decoders' first state."""

    def __init__(self, model: CaptionModel, encoder: Identity) -> None:
        super().__init__()
        self.model, self.encoder = model, encoder
        self.backbone = load_backbone(find_encoder(encoder.name, encoder.revision), torch.float32)

    def forward(self, pixels: Tensor) -> dict[str, Tensor]:
        steps = self.encoder.preprocessing
        pixels = (pixels.float() / 255 - torch.tensor(steps.mean)) / torch.tensor(steps.std)
        images = Images(self.backbone.regions(pixels.permute(0, 3, 1, 2), self.encoder.grid))
        state = self.model.ensemble().begin(self.model.for_decoding(images))
        return {"direction": self.model.space.directions(images)} | state


class _Step(nn.Module):
    def __init__(self, model: CaptionModel, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, tokens: Tensor, state: list[Tensor]) -> list[Tensor]:
        log_probs, after = self.model.ensemble()(tokens, dict(zip(self.names, state, strict=True)))
        return [log_probs[:, 0], *(after[name].clone() for name in self.names)]


@torch.no_grad()
def onnx_files(saved: Saved) -> dict[str, bytes]:
    require_extra("onnx", "--onnx", "onnx", "onnxscript")
    encoder, vocabulary = saved.interface.encoder, saved.interface.vocabulary
    if saved.settings["_name"] in (LOOKUP, PRETRAINED):
        raise InputError("--onnx takes a small decoder, such as those of aligned and distilled")
    model = restore_model(saved)
    if encoder is None or model.second or model.settings.decode_search != "beam":
        raise InputError("--onnx needs a known encoder, beam search and no second decoder")
    if model.settings.rerank_overlap != "cider" or model.settings.rerank_likelihood:
        raise InputError("--onnx reranks by CIDEr alone")
    if model.scorers:
        raise InputError("--onnx cannot run your own --scorers")
    if len(model.forms) > 1 or not all(form.is_plain for form in model.forms.values()):
        raise InputError(
            "--onnx cannot keep the form of these captions. Train with --keep-form off"
        )
    start = _Start(model, encoder).eval()
    pixels = torch.zeros(1, *[encoder.preprocessing.size] * 2, 3, dtype=torch.uint8)
    _, *names = first = start(pixels)
    step, tokens = _Step(model, names).eval(), torch.zeros(3, 1, dtype=torch.long)
    states = [[*select({name: first[name] for name in names}, tokens[:, 0]).values()]]
    for _ in range(2):  # torch would take a size of 0 or 1 for a fixed one
        states.append(step(tokens, states[-1])[1:])
    free = torch.export.Dim.DYNAMIC
    sizes = [
        {axis: free for axis in range(a.dim()) if not axis or a.size(axis) != b.size(axis)}
        for a, b in zip(states[1], states[2], strict=True)
    ]
    config = {
        "preprocessing": asdict(encoder.preprocessing),
        "settings": asdict(model.settings) | {"decode_beam": model.default_search().beam},
        "unwritten": model.unwritten,
        "suffixes": SUFFIXES,
        "pooling": {"deals": pooled.DEALS, "reach": pooled.REACH, "group": pooled.GROUP},
        "symbols": vocabulary.symbols,
        "joiner": " " * (vocabulary.kind == "words"),
    }
    memory = io.BytesIO()
    np.savez(
        memory,
        **{
            k: v.numpy()
            for k, v in (model.pooled or model.memory or nn.Module()).state_dict().items()
        },
    )
    return {
        "start.onnx": _graph(start, (pixels,)),
        "step.onnx": _graph(step, (tokens, states[2]), dynamic_shapes=({0: free}, sizes)),
        "onnx.json": json.dumps(config).encode(),
        "memory.npz": memory.getvalue(),
        "caption.py": Path(__file__).with_name("onnx_script.py").read_bytes(),
    }


def _graph(module: nn.Module, example: tuple[Any, ...], **options: Any) -> bytes:
    import onnx_ir

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.onnx.export(module, example, dynamo=True, verbose=False, **options)
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().split("\n")[0]
        raise InputError(f"torch cannot write this model as ONNX: {cause}") from error
    assert program
    for node in onnx_ir.traversal.RecursiveGraphIterator(program.model.graph):
        node.metadata_props.clear()  # stack traces, with the paths of this installation
    return program.model_proto.SerializeToString()
