"""The paper's method in plain torch. Start at `algorithm.py`. It knows nothing that we added."""
