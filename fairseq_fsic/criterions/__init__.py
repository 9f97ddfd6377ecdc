"""The loss. The paper's is in `self_distillation.py` and `inner_loop.py`."""
