about: LoRA on a pretrained vision-language model, for few pairs and no corpus.
data:
  pairs: 60
  context: true
flags:
  arch: fsic_pretrained
  ensemble-size: 1
  teacher-alpha: 0.9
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
  lr: 0.0005
  lr-scheduler: cosine
  # Three passes over 60 images. `fsic train` fits these to the number of pairs.
  warmup-updates: 4
  lr-period-updates: 86
  max-update: 90
  updates-per-epoch: 90
  max-valid-images: 100
  batch-size-valid: 10
  decode-search: sampling
  decode-beam: 32
  decode-max-len: 48
  plain-beam: 1
  keep-form: "on"
  rerank: retrieved
  rerank-neighbours: 32
  rerank-consensus: 0.5
  rerank-check: 1.0
labelled:  # one pass over a model's captions of unpaired images, with a pair in every batch
  batch-size: 1
  lr: 0.0005
  teacher-alpha: 0.9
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
  lr: 0.0005
  max-valid-images: 30
for-paragraph:  # the caption is the greedy one, and the samples show what is doubtful in it
  prompt: Describe this image in detail.
  decode-beam: 6
  decode-temperature: 0.5
  rerank: candidates
  rerank-check: 0
for-tags:
  prompt: List tags for this image.
  decode-beam: 8
  decode-temperature: 1.0
  rerank: candidates
  rerank-check: 0
for-json:
  prompt: Describe this image as JSON.
  decode-beam: 6
  decode-temperature: 0.5
  rerank: candidates
  rerank-check: 0
without-captions:
  rerank: candidates
without-text:
  retrieve-by: predicted
