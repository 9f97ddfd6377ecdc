"""What we added: captions and images meet as directions, so each can look up the other."""
