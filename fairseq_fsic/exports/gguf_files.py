"""A merged SmolVLM as llama.cpp and Ollama load it: the language model, and the projector."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
from torch import Tensor

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.models.pretrained.loading import skeleton
from fairseq_fsic.models.pretrained.vocabulary import PretrainedVocabulary
from fairseq_fsic.text.symbols import EOS

MODEL, PROJECTOR = "model.gguf", "mmproj.gguf"
_TEXT = "model.text_model."
# llama.cpp gives a message as one string, in which a marker such as <__media__> is the image.
_TEMPLATE = """\
{%- set text = (messages | selectattr("role", "equalto", "user") | list)[-1]["content"] -%}
{%- set parts = text.split("<__media") -%}
{%- set rest = parts[-1].split("__>") -%}
{%- set context = (parts[0] + rest[-1]).strip() if READS_CONTEXT and parts[1:] else "" -%}
{{- BEFORE + ("<__media" + rest[0] + "__>" if parts[1:] else "") -}}
{{- (context + "\\n" if context else "") + AFTER -}}
"""
# Ollama marks an image as [img-0], joins a message's parts by empty lines, and has no `split`.
_OLLAMA_TEMPLATE = r"""
{{- $text := "" }}{{ $image := "" }}{{ $rest := "" }}
{{- range .Messages }}{{ if eq .Role "user" }}{{ $text = .Content }}{{ end }}{{ end }}
{{- $context := $text }}
{{- range $i := len $text }}{{ if eq (printf "%.5s" (slice $text $i)) "[img-" }}
  {{- $context = slice $text 0 $i }}{{ $rest = slice $text $i }}
{{- end }}{{ end }}
{{- range $i := len $rest }}{{ if eq (printf "%.1s" (slice $rest $i)) "]" }}
  {{- $image = print (slice $rest 0 $i) "]" }}{{ $rest = slice (slice $rest $i) 1 }}{{ break }}
{{- end }}{{ end }}
{{- range $i := len $context }}{{ if eq (slice $context $i) "\n\n" }}
  {{- $context = slice $context 0 $i }}{{ break }}
{{- end }}{{ end }}
{{- if eq (printf "%.2s" $rest) "\n\n" }}{{ $rest = slice $rest 2 }}{{ end }}
{{- BEFORE }}{{ $image }}
{{- if and READS_CONTEXT (or $context $rest) }}{{ print $context $rest "\n" }}{{ end }}
{{- AFTER }}"""


def require_convertible(vocabulary: PretrainedVocabulary) -> None:
    config = skeleton(vocabulary.spec.source).config
    if (config.model_type, config.get_text_config().model_type) not in (
        ("idefics3", "llama"),
        ("smolvlm", "llama"),
    ):
        raise InputError(
            f"--gguf writes SmolVLM's family, not {config.model_type}. Export with --merged, and "
            "run llama.cpp's convert_hf_to_gguf.py on that, with --mmproj and without"
        )


def write_gguf(model: Any, vocabulary: PretrainedVocabulary, folder: Path) -> None:
    weights = model.state_dict()
    text = {
        name.replace(_TEXT, "model."): weight
        for name, weight in weights.items()
        if name.startswith((_TEXT, "lm_head"))
    }
    vision = {n: w for n, w in weights.items() if not n.startswith((_TEXT, "lm_head"))}
    _language_model(model.config.get_text_config(), text, vocabulary, folder / MODEL)
    _projector(model.config, vision, vocabulary, folder / PROJECTOR)
    asked = _filled(_OLLAMA_TEMPLATE, vocabulary)
    lines = [f"FROM ./{MODEL}", f"FROM ./{PROJECTOR}", f'TEMPLATE """{asked}"""']
    lines += ["PARAMETER temperature 0", "PARAMETER repeat_penalty 1"]
    lines += [f"PARAMETER num_predict {model.generation_config.max_new_tokens}"]
    (folder / "Modelfile").write_text("\n".join([*lines, ""]), "utf-8")


def _language_model(
    config: Any, weights: dict[str, Tensor], vocabulary: PretrainedVocabulary, path: Path
) -> None:
    out = gguf.GGUFWriter(path, "llama")
    out.add_block_count(config.num_hidden_layers)
    out.add_context_length(config.max_position_embeddings)
    out.add_embedding_length(config.hidden_size)
    out.add_feed_forward_length(config.intermediate_size)
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(config.num_key_value_heads)
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    out.add_rope_freq_base(config.rope_parameters["rope_theta"])
    out.add_rope_dimension_count(config.head_dim)
    out.add_sampling_temp(0.0)
    _tokeniser(out, vocabulary, config.vocab_size)
    for name, weight in weights.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates a head's two halves against each other, and llama.cpp neighbours.
            halves = weight.unflatten(0, (-1, 2, config.head_dim // 2))
            weights[name] = halves.transpose(1, 2).flatten(0, 2)
    _finish(out, weights, gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers))


def _tokeniser(out: gguf.GGUFWriter, vocabulary: PretrainedVocabulary, size: int) -> None:
    tokenizer, kinds = vocabulary.tokenizer, gguf.TokenType
    known = tokenizer.convert_ids_to_tokens(range(min(size, len(tokenizer))))
    types = [kinds.CONTROL if i in vocabulary.control else kinds.NORMAL for i in range(len(known))]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list([*known, *(f"[PAD{i}]" for i in range(len(known), size))])
    out.add_token_types(types + [kinds.UNUSED] * (size - len(known)))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    out.add_token_merges([" ".join(pair) for pair in merges])
    out.add_bos_token_id(vocabulary.writes[0])  # never written, so none is stripped from a prompt
    out.add_eos_token_id(vocabulary.writes[EOS])
    out.add_add_bos_token(False)
    out.add_chat_template(_filled(_TEMPLATE, vocabulary))


def _projector(
    config: Any, weights: dict[str, Tensor], vocabulary: PretrainedVocabulary, path: Path
) -> None:
    vision, pixels = config.vision_config, vocabulary.processor.image_processor
    out = gguf.GGUFWriter(path, "clip")
    out.add_clip_has_vision_encoder(True)
    out.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    out.add_vision_projection_dim(config.get_text_config().hidden_size)
    out.add_vision_projector_scale_factor(config.scale_factor)
    out.add_vision_image_size(vision.image_size)
    out.add_vision_patch_size(vision.patch_size)
    out.add_vision_embedding_length(vision.hidden_size)
    out.add_vision_feed_forward_length(vision.intermediate_size)
    out.add_vision_block_count(vision.num_hidden_layers)
    out.add_vision_head_count(vision.num_attention_heads)
    out.add_vision_attention_layernorm_eps(vision.layer_norm_eps)
    out.add_vision_use_gelu(True)
    out.add_vision_image_mean(list(pixels.image_mean))
    out.add_vision_image_std(list(pixels.image_std))
    # Even to one tile, llama.cpp adds an overview. Some versions leave the tile out if there is
    # no size here, but others then cut a photograph into as many tiles as it fills.
    out.add_vision_preproc_image_size(max(vocabulary.spec.resolution, vision.image_size))
    _finish(
        out, weights, gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision.num_hidden_layers)
    )


def _finish(out: gguf.GGUFWriter, weights: dict[str, Tensor], names: gguf.TensorNameMap) -> None:
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    for name, weight in weights.items():
        half = weight.dim() == 2 and "position_embedding" not in name
        known = names.get_name(name, (".weight", ".bias"))
        assert known, name
        out.add_tensor(known, (weight.half() if half else weight).contiguous().numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def _filled(template: str, vocabulary: PretrainedVocabulary) -> str:
    """Jinja and Go both read JSON's strings and booleans."""
    before, _, after = vocabulary.chat().partition(str(vocabulary.processor.image_token))
    values = {"BEFORE": before, "AFTER": after, "READS_CONTEXT": bool(vocabulary.spec.columns)}
    return re.sub(
        "|".join(values), lambda m: json.dumps(values[m[0]], ensure_ascii=False), template
    )
