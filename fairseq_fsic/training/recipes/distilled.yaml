about: The pretrained model writes the corpus that a small, quick student learns from.
extends: aligned
stages:
  teacher: pretrained
  images: 1200
  samples: 12
flags:
  rerank-consensus: 0.25
