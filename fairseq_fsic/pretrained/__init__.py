"""A pretrained vision-language model as a base decoder. `decoders/pretrained.py` registers it."""
