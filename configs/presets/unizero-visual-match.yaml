# VisualMatch with a short memory, which two CPU cores can learn.
preset: unizero
unizero:
  task: visual_match
  memory_length: 5
  whole_episodes: true
  temperature: 1.0
  support: 2
  entropy_weight: 0.005
model:
  width: 64
  heads: 2
  dropout: 0
  manager_mlp_width: 64
  worker_mlp_width: 64
loss:
  discount: 0.95
  td_steps: 3
train:
  updates: 2000
  batch_size: 32
  learning_rate: 0.001
  muon_learning_rate: 0.002
  warmup_updates: 20
  decay_share: 0.3
  max_gradient_norm: 5
  checkpoint_seconds: 20
eval:
  episodes: 96
plan:
  max_depth: 2
  simulations: 8
  siblings: 2
online:
  steps: 100000
  envs: 128
  epsilon: 0.05
  evaluation_episodes: 16
