"""A project: its images, their captions with who wrote each, and its models."""
