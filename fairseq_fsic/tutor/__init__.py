"""A large model that writes captions as the user does, from their examples."""
