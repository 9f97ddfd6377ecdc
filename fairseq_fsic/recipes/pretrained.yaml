about: LoRA on a pretrained vision-language model, for few pairs and no corpus.
flags:
  arch: fsic_pretrained
  ensemble-size: 1
  teacher-alpha: 0.9
  retrieve-by: text
  batch-size: 2
  unpaired-image-batch-size: 0
  unpaired-caption-batch-size: 0
  lambda-images: 0
  lambda-captions: 0
  lambda-ramp-updates: 0
  inner-steps: 0
  lr: 0.0005
  lr-scheduler: cosine
  warmup-updates: 4
  lr-period-updates: 86
  max-update: 90
  updates-per-epoch: 90
  decode-search: sampling
  decode-beam: 32
  decode-max-len: 48
  plain-beam: 1
  rerank: candidates
