"""Tiny vision-language models with random weights, saved as the hub stores them."""

import tokenizers
import torch
import transformers

CHAT = (
    "{% for message in messages %}<start>{% for part in message['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}Answer:{% endif %}"
)
SMALL = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = "a red green blue yellow circle square triangle on the left right of white black background"


def save_model(folder, family):
    words = tokenizers.ByteLevelBPETokenizer()
    words.train_from_iterator([f" {TEXT}"] * 2, 330, show_progress=False)
    special = ["<start>", "<end>", "<pad>", "<image>", "<fake_token_around_image>", "<global-img>"]
    words.add_special_tokens(special)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(words.to_str()),
        eos_token="<end>",
        pad_token="<pad>",
    )
    ids = dict(zip(special, tokenizer.convert_tokens_to_ids(special), strict=True))
    vision = SMALL | {"image_size": 32, "patch_size": 8}
    if family == "idefics3":
        sizes = {"size": {"longest_edge": 32}, "max_image_size": {"longest_edge": 32}}
        images = transformers.Idefics3ImageProcessor(**sizes)
        processor = transformers.Idefics3Processor(images, tokenizer, 4, chat_template=CHAT)
        kind, own = "llama", {"scale_factor": 2, "image_token_id": ids["<image>"]}
    else:
        images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
        processor = transformers.LlavaProcessor(
            images, tokenizer, 8, "default", CHAT, num_additional_image_tokens=1
        )
        vision["model_type"] = "clip_vision_model"
        kind, own = "qwen2", {"image_token_index": ids["<image>"], "image_seq_length": 16}
    text = SMALL | {"model_type": kind, "num_key_value_heads": 2, "vocab_size": len(tokenizer)}
    text |= {"initializer_range": 0.2, "eos_token_id": ids["<end>"], "pad_token_id": ids["<pad>"]}
    config = transformers.AutoConfig.for_model(
        family, text_config=text, vision_config=vision, **own
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = ids["<end>"]
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
