"""The `fsic` command: parse, call, print. Heavy imports wait until the call."""
