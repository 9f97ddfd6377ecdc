"""Plain data that every layer may import: images with their captions, text, tokens."""
