"""Tiny vision-language models with random weights, saved as the hub stores them."""

import tokenizers
import torch
import transformers as hf

from fairseq_fsic.models.pretrained import loading

FAMILIES = (
    "idefics3 smolvlm llava qwen2_5_vl qwen3_vl qwen3_5 gemma3 gemma4 internvl lfm2_vl".split()
)
CHAT = (
    "{% for message in messages %}<start>{{ message['role'] }}:{% for part in message['content'] %}"
    "{{ 'IMAGE' if part['type'] == 'image' else ' ' + part['text'] }}{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}<start>assistant:{% endif %}"
)
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = "a red green blue yellow circle square triangle on the left right of white black background"
ROLES = {
    "image_token": "<image>",
    "video_token": "<video>",
    "audio_token": "<audio>",
    "context_image_token": "<image>",
    **dict.fromkeys(
        ["boi_token", "start_image_token", "image_start_token", "vision_start_token"], "<img>"
    ),
    **dict.fromkeys(
        ["eoi_token", "end_image_token", "image_end_token", "vision_end_token"], "</img>"
    ),
    "boa_token": "<sound>",
    "eoa_token": "</sound>",
}


def save_model(
    folder, family, language_model=None, width=16, tokens=(), build=None, **text_settings
):
    words = tokenizers.ByteLevelBPETokenizer()
    words.train_from_iterator([f" {TEXT}"] * 2, 330, show_progress=False)
    special = ["<start>", "<end>", "<pad>", "<stop>", "<fake_token_around_image>", "<global-img>"]
    words.add_special_tokens([*special, *dict.fromkeys(ROLES.values())])
    words.add_special_tokens(list(tokens))
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(words.to_str()),
        eos_token="<end>",
        pad_token="<pad>",
        extra_special_tokens=ROLES,
    )
    processor, text, vision, own = (build or BUILDERS[family])(tokenizer, width)
    ids = tokenizer.convert_tokens_to_ids
    text = (
        SMALL
        | {"hidden_size": width, "intermediate_size": 3 * width // 2, "num_key_value_heads": 2}
        | text
    )
    text |= {"vocab_size": len(tokenizer), "initializer_range": 0.2, "bos_token_id": None}
    text |= {"eos_token_id": ids("<end>"), "pad_token_id": ids("<pad>")} | text_settings
    text |= {"model_type": language_model} if language_model else {}
    own.setdefault(
        "image_token_index" if family in ("llava", "gemma3") else "image_token_id", ids("<image>")
    )
    config = hf.AutoConfig.for_model(family, text_config=text, vision_config=vision, **own)
    torch.manual_seed(0)
    model = hf.AutoModelForImageTextToText.from_config(config)
    for weight in model.parameters():  # Gemma's projector starts at zero, which hides the image
        if weight.dim() > 1 and not weight.any():
            torch.nn.init.normal_(weight, std=0.2)
    # As in many real models, the one that ends an answer is not the last.
    model.generation_config.eos_token_id = ids(["<end>", "<stop>"])
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def chat(image="<image>"):
    return CHAT.replace("IMAGE", image)


VISION = SMALL | {"image_size": 32, "patch_size": 8}
TILES = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}}


def idefics3(tokenizer, width):
    images = hf.Idefics3ImageProcessor(**TILES)
    processor = hf.Idefics3Processor(images, tokenizer, 4, chat_template=chat())
    return processor, {"model_type": "llama"}, VISION, {"scale_factor": 2}


def default_shapes(tokenizer, width):
    """Those of SmolVLM-500M, as `build` for the family idefics3 at a width of 960."""
    side = {"longest_edge": 512}
    images = hf.Idefics3ImageProcessor(size=side, max_image_size=side)
    processor = hf.Idefics3Processor(images, tokenizer, 64, chat_template=chat())
    text = {"model_type": "llama", "num_hidden_layers": 32, "intermediate_size": 2560}
    text |= {"num_attention_heads": 15, "num_key_value_heads": 5}
    vision = {"hidden_size": 768, "intermediate_size": 3072, "image_size": 512, "patch_size": 16}
    vision |= {"num_hidden_layers": 12, "num_attention_heads": 12}
    return processor, text, vision, {"scale_factor": 4}


def smolvlm(tokenizer, width):
    loading.allow_smolvlm()
    images, videos = hf.SmolVLMImageProcessor(**TILES), hf.SmolVLMVideoProcessor()
    processor = hf.SmolVLMProcessor(images, tokenizer, videos, 4, chat_template=chat())
    return processor, {"model_type": "llama"}, VISION, {"scale_factor": 2}


def llava(tokenizer, width):
    images = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    processor = hf.LlavaProcessor(
        images, tokenizer, 8, "default", chat(), num_additional_image_tokens=1
    )
    vision = VISION | {"model_type": "clip_vision_model"}
    return processor, {"model_type": "qwen2"}, vision, {"image_seq_length": 16}


def qwen(tokenizer, width, kind, videos, head):
    size = {"shortest_edge": 16**2, "longest_edge": 48**2}
    images = hf.Qwen2VLImageProcessor(size=size, patch_size=8)
    processor = kind(images, tokenizer, videos, chat("<img><image></img>"))
    rope = {
        "rope_type": "default",
        "rope_theta": 100.0,
        "mrope_section": [head // 4, head // 8, head // 8],
    }
    vision = {
        "depth": 2,
        "hidden_size": 16,
        "intermediate_size": 24,
        "num_heads": 2,
        "patch_size": 8,
    }
    vision |= {"out_hidden_size": width, "initializer_range": 0.2}
    own = {
        f"{name}_id": getattr(tokenizer, f"{name}_id")
        for name in ("video_token", "vision_start_token", "vision_end_token")
    }
    return processor, {"rope_parameters": rope, "num_attention_heads": 2}, vision, own


def qwen2_5_vl(tokenizer, width):
    found = qwen(tokenizer, width, hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor(), width // 2)
    found[2].update(fullatt_block_indexes=[1], window_size=32)
    return found


def qwen3_vl(tokenizer, width):
    found = qwen(tokenizer, width, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor(), 8)
    found[1].update(head_dim=8)
    found[2].update(num_position_embeddings=16, deepstack_visual_indexes=[0, 1])
    return found


def large_shapes(tokenizer, width):
    """Those of Qwen3-VL-2B, as `build` for the family qwen3_vl at a width of 2048."""
    processor, text, vision, own = qwen3_vl(tokenizer, width)
    size = {"shortest_edge": 256**2, "longest_edge": 4096**2}
    processor.image_processor = hf.Qwen2VLImageProcessor(size=size, patch_size=16)
    text["rope_parameters"]["mrope_section"] = [24, 20, 20]
    text |= {"num_hidden_layers": 28, "intermediate_size": 6144, "head_dim": 128}
    text |= {"num_attention_heads": 16, "num_key_value_heads": 8}
    vision |= {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_heads": 16}
    vision |= {"patch_size": 16, "num_position_embeddings": 2304, "initializer_range": 0.02}
    vision |= {"deepstack_visual_indexes": [5, 11, 17]}
    return processor, text, vision, own | {"tie_word_embeddings": True}


def qwen3_5(tokenizer, width):
    found = qwen(tokenizer, width, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor(), 8)
    found[1].update(head_dim=32, layer_types=["linear_attention", "full_attention"])
    found[1].update({f"linear_{part}_head_dim": 8 for part in ("key", "value")})
    found[1].update({f"linear_num_{part}_heads": 2 for part in ("key", "value")})
    found[2].update(num_position_embeddings=16)
    return found


GEMMA = {
    "head_dim": 8,
    "sliding_window": 48,
    "layer_types": ["sliding_attention", "full_attention"],
}


def gemma3(tokenizer, width):
    images = hf.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    processor = hf.Gemma3Processor(images, tokenizer, chat("<img>"), image_seq_length=4)
    own = {"boi_token_index": tokenizer.boi_token_id, "eoi_token_index": tokenizer.eoi_token_id}
    return processor, GEMMA | {"query_pre_attn_scalar": 8}, VISION, own | {"mm_tokens_per_image": 4}


def gemma4(tokenizer, width):
    images = hf.Gemma4ImageProcessor(patch_size=2, max_soft_tokens=70)
    processor = hf.Gemma4Processor(
        hf.Gemma4AudioFeatureExtractor(), images, tokenizer, hf.Gemma4VideoProcessor(), chat()
    )
    text = GEMMA | {"sliding_window": 96, "global_head_dim": 8, "final_logit_softcapping": 30.0}
    text |= {"vocab_size_per_layer_input": len(tokenizer), "hidden_size_per_layer_input": 4}
    vision = SMALL | {"patch_size": 2, "head_dim": 8}
    vision |= {"num_key_value_heads": 4, "position_embedding_size": 80, "initializer_range": 0.2}
    own = {
        f"{name}_token_id": getattr(tokenizer, f"{name}_token_id")
        for name in ("boi", "eoi", "video", "audio")
    }
    return processor, text, vision, own


def internvl(tokenizer, width):
    images = hf.GotOcr2ImageProcessor(size={"height": 32, "width": 32})
    processor = hf.InternVLProcessor(images, tokenizer, hf.InternVLVideoProcessor(), 4, chat())
    return processor, {"model_type": "qwen2"}, VISION, {"image_seq_length": 4}


def lfm2_vl(tokenizer, width):
    images = hf.Lfm2VlImageProcessor(
        encoder_patch_size=8, tile_size=32, min_image_tokens=4, max_image_tokens=9
    )
    text = {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False}
    vision = SMALL | {"patch_size": 8, "num_patches": 16}
    return (
        hf.Lfm2VlProcessor(images, tokenizer, chat()),
        text,
        vision,
        {"projector_hidden_size": 16},
    )


BUILDERS = {family: globals()[family] for family in FAMILIES}
