about: The pretrained and the small decoder both propose captions, and one reranker chooses.
extends: pretrained
stages:
  second-decoder: aligned
  self-distillation: false
flags:
  rerank-consensus: 1.0
  rerank-overlap: cider
  rerank-likelihood: 0  # the two decoders' are not comparable
  decode-beam: 16
  decode-temperature: 0.7
