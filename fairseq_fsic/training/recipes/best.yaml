about: The pretrained and the small decoder both propose captions, and one reranker chooses.
extends: pretrained
stages:
  second-decoder: aligned
flags:
  rerank-consensus: 1.0
