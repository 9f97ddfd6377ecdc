"""The public functions. Each command of `fsic` parses its flags, calls one of them, and prints."""
