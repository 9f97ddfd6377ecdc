about: Predicted pseudo features and no inner loop, for any language and any features.
flags:
  arch: fsic_nic
  width: 256
  dropout: 0.3
  ensemble-size: 1
  teacher-alpha: 0.98
  feature-space: centred
  retrieve-by: predicted
  batch-size: 2
  unpaired-image-batch-size: 24
  unpaired-caption-batch-size: 72
  pseudo-features: predicted,predicted,borrowed
  borrow-neighbours: 8
  retrieved-neighbours: 32
  inner-steps: 0
  deal: blocks
  lambda-pairs: 0.1
  lambda-captions: 0.65
  lambda-retrieved: 0.25
  lambda-images: 0
  lambda-ramp-updates: 0
  label-smoothing: 0.1
  lr: 0.005
  weight-decay: 0.05
  decay-style: decoupled
  lr-scheduler: cosine
  warmup-updates: 50
  decode-beam: 16
  decode-lenpen: 1.0
  decode-max-len: 30
  rerank: retrieved
  rerank-neighbours: 128
  lr-period-updates: 550
  max-update: 600
  updates-per-epoch: 200
fsic_nic:
  cell: tanh
  image-input: all
fsic_updown:  # without these, its two layers stall at the words' frequencies
  output-prior: "on"
  feature-scale: 0.2
without-captions:  # the pairs must fill the batch, and they are learned by heart sooner
  batch-size: 12
  lambda-pairs: 1.0
  lr: 0.002
  lr-period-updates: 350
  distill-after-updates: 200
  max-update: 400
  updates-per-epoch: 100
