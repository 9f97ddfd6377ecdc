about: The recipe fast at the size of the demo's drawings.
extends: fast
flags:
  width: 64
  dropout: 0.1
  batch-size: 4
  lambda-pairs: 0.3
  lr: 0.01
  rerank: none
  warmup-updates: 35
  lr-period-updates: 385
  max-update: 420
  updates-per-epoch: 140
