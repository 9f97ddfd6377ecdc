about: No training. The training caption that agrees most with those nearest to the image.
flags:
  arch: fsic_lookup
  retrieve-by: adapted
  rerank: retrieved
  rerank-neighbours: 16
  keep-form: "on"
  unpaired-image-batch-size: 1
  unpaired-caption-batch-size: 1
without-captions:  # among so few, the nearest is better than any consensus
  retrieve-by: predicted
  rerank-neighbours: 1
without-text:
  retrieve-by: predicted
