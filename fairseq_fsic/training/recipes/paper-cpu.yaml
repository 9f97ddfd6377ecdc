about: The paper's algorithm, long enough to use the image, for about a thousand paired images.
extends: paper
data:
  vocabulary:
flags:
  width: 128
  dropout: 0.3
  feature-space: centred
  signal: 1.0
  feature-scale: 0.15
  batch-size: 16
  unpaired-image-batch-size: 12
  unpaired-caption-batch-size: 64
  max-caption-length: 20
  inner-steps: 3
  inner-scale: fitted
  lr: 0.005
  weight-decay: 0.00005
  lambda-ramp-steps: 0
  caption-warmup-updates: 0
  lambda-ramp-updates: 400
  max-update: 2000
  updates-per-epoch: 500
fsic_nic:  # the paper's NIC sees the image once, and needs several times the updates to use it
  image-input: all
without-captions: {max-update: 2000}
