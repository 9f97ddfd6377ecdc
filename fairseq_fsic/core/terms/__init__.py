"""The paper's terms of the loss, one to a file."""
