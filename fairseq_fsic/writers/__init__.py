"""Where captions go: tables, and files beside the images."""
