"""A pretrained vision-language model as a base decoder."""
