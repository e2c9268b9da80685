# UniZero's Atari 100k recipe on MHWA's backbone, with the active parameters of its two dense layers.
algorithm: unizero_mhwa
precision: fp32
model:
  context_frames: 10
  width: 768
  heads: 8
  manager_layers: 1
  manager_mlp_width: 1024
  worker_layers: 2
  worker_mlp_width: 768
loss:
  discount: 0.997
  td_steps: 5
  bootstrap_pass: true
train:
  updates: 25000
  batch_size: 64
  micro_batch_size: 256
  weight_decay: 0.0001
  max_gradient_norm: 20
  log_every: 25
eval:
  planner: mcts
plan:
  history: 4
  simulations: 50
  siblings: 6
online:
  steps: 100000
  envs: 8
  epsilon: 0
  evaluation_episodes: 3
