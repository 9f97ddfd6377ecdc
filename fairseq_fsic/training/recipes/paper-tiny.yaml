about: The paper's algorithm at a size for whole tables of runs on a CPU.
extends: paper-small
flags:
  width: 128
  teacher-alpha: 0.95
  lr: 0.005
  unpaired-caption-batch-size: 48
  caption-warmup-updates: 200
  max-update: 350
  updates-per-epoch: 50
without-captions: {max-update: 200}
