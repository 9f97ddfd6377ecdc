about: No training. The training caption that agrees most with those nearest to the image.
flags:
  arch: fsic_lookup
  ensemble-size: 1
  retrieve-by: adapted
  rerank: retrieved
  rerank-neighbours: 16
  keep-form: "on"
  batch-size: 1
  unpaired-image-batch-size: 1
  unpaired-caption-batch-size: 1
  lambda-images: 0
  lambda-captions: 0
  lr: 0.001
  max-update: 1  # fairseq saves no checkpoint before it
without-captions:  # among so few, the nearest is better than any consensus
  retrieve-by: predicted
  rerank-neighbours: 1
without-pairs:
  lambda-retrieved: 1.0
without-text:
  retrieve-by: predicted
