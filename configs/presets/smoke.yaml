# The whole job in under a minute, to check an installation. It learns next to nothing.
precision: fp32
data:
  steps: 1500
env:
  max_episode_steps: 150
tokenizer:
  kind: patch
  vocabulary: 128
  fit_frames: 500
  updates: 3
model:
  context_frames: 3
  width: 32
  heads: 2
  manager_layers: 1
  manager_mlp_width: 32
  worker_layers: 2
  worker_mlp_width: 32
  critic_width: 32
  code_features: true
  frame_summary_width: 32
  local_head_width: 32
loss:
  world_weight: 1.0
  world_only_updates: 0
  td_steps: 3
  bootstrap_pass: true
  scored_tokens: 16
train:
  updates: 60
  batch_size: 8
  learning_rate: 0.003
  muon_learning_rate: 0.003
  target_update_every: 10
  log_every: 5
  checkpoint_seconds: 1
eval:
  episodes: 2
  drift_windows: 16
plan:
  simulations: 4
