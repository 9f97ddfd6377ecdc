"""One file for each `fsic` command: parse, call, print. Heavy imports wait until the call."""
