"""Frozen backbones, and running them over many images and captions."""
