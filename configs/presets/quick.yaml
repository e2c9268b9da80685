# Learns a scripted game in minutes on two CPU cores.
precision: fp32
data:
  steps: 120000
tokenizer:
  kind: patch
  fit_frames: 40000
  updates: 8
model:
  context_frames: 3
  width: 64
  heads: 2
  dropout: 0.0
  manager_layers: 1
  manager_mlp_width: 128
  worker_layers: 2
  worker_mlp_width: 64
  critic_width: 128
  critic_dropout: 0.0
  value_min: -4.0
  value_max: 8.0
  code_features: true
  frame_summary_width: 128
  local_head_width: 256
loss:
  world_weight: 1.5
  world_only_updates: 0
  cql_weight: 1.0
  cql_temperature: 0.1
  discount: 0.97
  td_steps: 10
  bootstrap_pass: true
  scored_tokens: 24
train:
  updates: 3200
  batch_size: 32
  micro_batch_size: 256
  learning_rate: 0.003
  muon_learning_rate: 0.003
  warmup_updates: 50
  decay_share: 0.6
  target_update_every: 25
  log_every: 25
  checkpoint_seconds: 20
plan:
  regret_weight: 3.0
  temperature: 0.1
  simulations: 8
  branches: 4
  max_depth: 2
