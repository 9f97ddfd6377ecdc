about: Text embeddings as pseudo features, for an encoder with a text side.
extends: fast
flags:
  retrieve-by: text
  pseudo-features: text,text,borrowed
  borrow-neighbours: 4
  retrieved-neighbours: 8
  rerank-neighbours: 96
  decode-beam: 64
  lambda-images: 1.0
  distillation: hard
  confidence: advantage
  pseudo-beam: 8
  distill-batch-size: 6
  distill-after-updates: 600
  lr-period-updates: 1150
  max-update: 1200
  updates-per-epoch: 600
