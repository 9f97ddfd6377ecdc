"""The base decoders. Importing one registers it."""

from fairseq_fsic.decoders import att2in2, lookup, nic, transformer, updown  # noqa: F401
