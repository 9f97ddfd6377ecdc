about: The paper's algorithm at a size for two CPU cores.
extends: paper
flags:
  width: 256
  teacher-alpha: 0.95
  batch-size: 12
  unpaired-image-batch-size: 8
  unpaired-caption-batch-size: 96
  max-caption-length: 20
  inner-steps: 10
  lambda-ramp-steps: 0
  caption-warmup-updates: 400
  lambda-ramp-updates: 100
  max-update: 600
  updates-per-epoch: 50
