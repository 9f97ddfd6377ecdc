about: The pretrained model captions the unpaired images, and a small, quick decoder learns from that.
extends: aligned
stages:
  teacher: pretrained
  images: 1200
  samples: 12
flags:
  rerank-consensus: 0.25
  labelled-batch-size: 2
  lambda-labelled: 0.3
