# Learns CartPole in minutes on two CPU cores.
preset: unizero
unizero:
  task: cartpole
  temperature: 0.5
  support: 20
model:
  context_frames: 5
  width: 64
  heads: 2
  dropout: 0
  manager_mlp_width: 64
  worker_mlp_width: 64
loss:
  discount: 0.99
  td_steps: 20
train:
  updates: 2000
  batch_size: 64
  learning_rate: 0.003
  muon_learning_rate: 0.004
  warmup_updates: 20
  decay_share: 0.5
  max_gradient_norm: 5
  checkpoint_seconds: 20
plan:
  history: 1
  max_depth: 4
  simulations: 8
online:
  steps: 60000
  envs: 32
  evaluation_episodes: 8
