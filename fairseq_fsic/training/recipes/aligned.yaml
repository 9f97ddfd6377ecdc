about: Text embeddings as pseudo features, for an encoder with a text side.
extends: fast
data:
  stand-in: fast
flags:
  dropout: 0.2
  teacher-alpha: 0.99
  feature-scale: 0.2
  retrieve-by: adapted
  unpaired-image-batch-size: 28
  unpaired-caption-batch-size: 52
  pseudo-features: adapted,borrowed
  borrow-neighbours: 4
  retrieved-neighbours: 8
  lambda-captions: 0.6
  lambda-retrieved: 0.3
  label-smoothing: 0
  lr: 0.01
  beta2: 0.98
  rerank-neighbours: 96
  decode-beam: 48
  plain-beam: 6
  # When the cosine has reached 0, it starts again at a tenth, and only distillation goes on.
  lr-period-updates: 1150
  lr-shrink: 0.1
  distill-after-updates: 1200
  distill-alone: "on"
  distillation: self-critical
  distill-batch-size: 20
  pseudo-beam: 6
  lambda-images: 1.0
  max-update: 1440
  updates-per-epoch: 720
  best-after-updates: 1200  # or a half-trained model can win a small validation set by luck
fsic_nic:
  image-shortcut: "on"
  embeddings: tied
without-images:  # the few paired images are too far from most captions to be borrowed
  pseudo-features: adapted
without-captions:
  teacher-alpha: 0.98
  lr: 0.004
  best-after-updates: 0
  lambda-images: 0  # too few captions to retrieve for a reward
