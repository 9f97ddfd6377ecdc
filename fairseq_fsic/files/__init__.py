"""Writing files so that nothing is lost: whole or not at all, and never over a person's work."""
