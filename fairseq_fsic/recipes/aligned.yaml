about: Text embeddings as pseudo features, for an encoder with a text side.
extends: fast
flags:
  ensemble-size: 2
  retrieve-by: text
  unpaired-image-batch-size: 32
  unpaired-caption-batch-size: 96
  pseudo-features: text,text,borrowed
  borrow-neighbours: 4
  retrieved-neighbours: 8
  rerank-neighbours: 32
  lambda-images: 1.0
  distillation: hard
  confidence: advantage
  pseudo-beam: 8
  distill-batch-size: 8
  distill-after-updates: 900
  lr-period-updates: 1450
  max-update: 1500
  updates-per-epoch: 250
