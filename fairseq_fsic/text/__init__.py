"""Words, tokens, and the form of captions."""
