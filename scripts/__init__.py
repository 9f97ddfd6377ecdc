"""Benchmarks and studies. Run one from the checkout as `python -m scripts.NAME`."""
