"""A pretrained vision-language model as a base decoder. `decoder.py` registers it."""
