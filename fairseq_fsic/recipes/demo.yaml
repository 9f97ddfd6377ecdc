about: The paper's algorithm at the size of the demo's drawings.
extends: paper-small
flags:
  width: 64
  dropout: 0.1
  teacher-alpha: 0.95
  feature-space: centred
  signal: 0.95
  batch-size: 8
  unpaired-image-batch-size: 4
  unpaired-caption-batch-size: 16
  inner-steps: 3
  lr: 0.01
  caption-warmup-updates: 50
  lambda-ramp-updates: 200
  max-update: 400
  updates-per-epoch: 50
fsic_nic:
  image-input: all
