about: The paper's algorithm at a size for two CPU cores.
extends: paper
data:
  vocabulary:
flags:
  width: 256
  teacher-alpha: 0.97
  batch-size: 8
  unpaired-image-batch-size: 4
  unpaired-caption-batch-size: 64
  max-caption-length: 20
  inner-steps: 6
  lambda-ramp-steps: 0
  caption-warmup-updates: 300
  lambda-ramp-updates: 50
  max-update: 550
  updates-per-epoch: 25
without-captions: {max-update: 250}
