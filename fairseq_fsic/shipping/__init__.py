"""Exports: the portable folder, what it leaves out, and ONNX graphs with their script."""
