about: The paper's settings as its released code has them. It takes days on a CPU.
data:
  vocabulary: words
flags:
  arch: fsic_nic
  width: 512
  dropout: 0.5
  ensemble-size: 3
  teacher-alpha: 0.99
  batch-size: 50
  unpaired-image-batch-size: 50
  unpaired-caption-batch-size: 250
  max-caption-length: 16
  pseudo-beam: 5
  pseudo-sigma: 0.1
  inner-steps: 100
  inner-lr: 1.0
  lambda-images: 0.1
  lambda-captions: 1.0
  lambda-ramp-steps: 98
  lr: 0.0025
  weight-decay: 0.0005
  clip-value: 0.1
  decode-beam: 5
  decode-max-len: 20
  # On 1% of COCO: 2 passes over the unpaired captions, then 98 over the paired images.
  caption-warmup-updates: 4490
  lambda-ramp-updates: 2220
  max-update: 6710
  updates-per-epoch: 110
without-captions: {caption-warmup-updates: 0, max-update: 2220}
