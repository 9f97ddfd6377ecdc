"""The paper's method and our additions put together: one model, one objective, one check."""
