about: LoRA on a pretrained vision-language model, for few pairs and no corpus.
data:
  pairs: 60
  context: true
stages:
  self-distillation: true
flags:
  arch: fsic_pretrained
  ensemble-size: 1
  teacher-alpha: 0.5
  retrieve-by: adapted
  batch-size: 2
  # The unpaired data serves reranking. No term of the loss reads it, unless given a weight.
  unpaired-image-batch-size: 2
  unpaired-caption-batch-size: 2
  max-unpaired-images: 300
  lambda-images: 0
  lambda-captions: 0
  lambda-ramp-updates: 0
  pseudo-features: borrowed
  retrieved-neighbours: 3
  inner-steps: 0
  lr: 0.001
  lr-scheduler: cosine
  # Training ends as soon as the pairs fit. Beyond that, the model only learns them by heart.
  stop-at-fit: 0.3
  warmup-updates: 2
  lr-period-updates: 88
  max-update: 90  # or three passes, with more than 60 pairs
  updates-per-epoch: 90
  max-valid-images: 100
  batch-size-valid: 16
  decode-search: sampling
  decode-beam: 8
  decode-temperature: 0.6
  decode-max-len: 48
  plain-beam: 1
  keep-form: "on"
  rerank: retrieved
  rerank-neighbours: 32
  rerank-consensus: 0.5
  rerank-overlap: words
  rerank-check: 1.0
  rerank-likelihood: 0.03
with-few-pairs:  # all its candidates may repeat an example's tag, so their agreement says little
  rerank-agreement: 1.0
with-even-lengths:  # at the full rate, many plain sentences are learned by heart
  lr: 0.0005
  teacher-alpha: 0.9
  decode-beam: 16
with-uneven-lengths:  # the likeliest candidate would always be the shortest
  rerank-likelihood: 0
  decode-temperature: 0.8
labelled:  # one pass over a model's captions of unpaired images, with a pair in every batch
  stop-at-fit: 0
  batch-size: 1
  labelled-batch-size: 4
  lr: 0.0005
  teacher-alpha: 0.9
student:  # of the teachers' captions, from new weights. Every image weighs the same
  labelled-batch-size: 3
  lambda-labelled: 3.0
  lr: 0.001
  teacher-alpha: 0.7
  decode-beam: 4  # it has learned what ranking chose, so the samples mostly find doubtful words
tutored:  # a tutor knows more than its student, so its captions repay harder training
  labelled-batch-size: 3
  lambda-labelled: 2.0  # for a batch of them together, so that a pair still weighs more than each
  lr: 0.001
  lora-rank: 16
tutored-sentence:  # one of the many sentences that fit an image is a noisy lesson
  labelled-batch-size: 6
  lr: 0.0005
tutored-tags:  # sentences would be learned by heart in so many passes
  lesson-passes: 3
continued:  # validating on more would take longer than the training
  stop-at-fit: 0
  lr: 0.0005
  max-valid-images: 30
for-paragraph:
  prompt: Describe this image in detail.
  rerank: candidates
for-tags:
  prompt: List tags for this image.
  decode-temperature: 0.8
  rerank: candidates
for-json:
  prompt: Describe this image as JSON.
  decode-temperature: 0.5
  rerank: candidates
  rerank-check: 0
for-fields:
  prompt: Describe this image.
  rerank: candidates
without-captions:
  rerank: candidates
without-text:
  retrieve-by: predicted
