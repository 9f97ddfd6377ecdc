"""A small decoder with its encoder as ONNX graphs, and the script that runs them."""
