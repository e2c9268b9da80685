format_version: 1
preset: smoke
seed: 0
games:
- Pong
device: auto
precision: fp32
data:
  paths: []
  steps: 20
  policy: auto
  held_out_episodes: 4
  token_cache: ''
env:
  sticky_actions: 0.25
  max_episode_steps: 10
tokenizer:
  kind: patch
  path: ''
  vocabulary: 8
  fit_frames: 500
  updates: 3
  batch_size: 32
  learning_rate: 0.0003
  channels: 64
  code_width: 512
  motion_weight: 1.0
  revive_every: 100
model:
  width: 8
  heads: 2
  dropout: 0.1
  manager_layers: 1
  manager_mlp_width: 8
  stride: 4
  stop_gradient: true
  worker_layers: 1
  worker_mlp_width: 8
  experts: 4
  chosen_experts: 2
  gate_sees_token: true
  context_frames: 3
  critic_width: 4
  critic_heads: 1
  critic_dropout: 0.01
  atoms: 5
  value_min: -10.0
  value_max: 30.0
  code_features: true
  frame_summary_width: 0
  local_head_width: 0
loss:
  world_weight: 1.0
  world_only_updates: 0
  skip_step_weight: 1.0
  balance_weight: 0.1
  cql_weight: 0.1
  cql_temperature: 1.0
  discount: 0.99
  td_steps: 3
  bootstrap_pass: true
  scored_tokens: 16
train:
  updates: 2
  batch_size: 8
  micro_batch_size: 32
  learning_rate: 0.003
  muon_learning_rate: 0.0
  warmup_updates: 0
  decay_share: 0.0
  weight_decay: 0.01
  max_gradient_norm: 1.0
  target_update_every: 10
  log_every: 5
  checkpoint_seconds: 0.0
eval:
  episodes: 2
  planner: greedy
  drift_windows: 2
plan:
  history: 0
  beam_width: 2
  horizon: 2
  regret_weight: 0.0
  simulations: 4
  max_depth: 6
  branches: 18
  temperature: 1.0
  draft: true
