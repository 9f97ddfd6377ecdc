# The recipe paper-tiny, for fairseq-hydra-train. See docs/how-to/train.md.
common:
  user_dir: fairseq_fsic
  log_format: json

task:
  _name: few_shot_caption
  data: ???
  unpaired_image_batch_size: 4
  unpaired_caption_batch_size: 48
  max_caption_length: 20
  updates_per_epoch: 50

model:
  _name: fsic_nic
  width: 128
  dropout: 0.5
  ensemble_size: 3
  teacher_alpha: 0.95
  decode_beam: 5
  decode_max_len: 20

criterion:
  _name: self_distillation
  inner_steps: 6
  caption_warmup_updates: 200
  lambda_ramp_updates: 50
  lambda_ramp_steps: 0

optimizer:
  _name: fsic_adam
  weight_decay: 0.0005
  clip_value: 0.1

lr_scheduler:
  _name: fixed

optimization:
  lr: [0.005]
  max_update: 350

# On a command line, the task changes fairseq's defaults to the rest by itself. Here it cannot.
dataset:
  batch_size: 8
  batch_size_valid: 50
  num_workers: 0

checkpoint:
  best_checkpoint_metric: cider
  maximize_best_checkpoint_metric: true
  load_checkpoint_on_all_dp_ranks: true
  no_epoch_checkpoints: true

distributed_training:
  ddp_backend: legacy_ddp
  distributed_world_size: 1
