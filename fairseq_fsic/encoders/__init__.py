"""Frozen backbones, image loading and feature stores."""
