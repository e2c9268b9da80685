# On top of another unizero preset: the whole job in under a minute. It learns next to nothing.
env:
  max_episode_steps: 20
model:
  width: 32
  heads: 2
  manager_mlp_width: 32
  worker_mlp_width: 32
train:
  updates: 8
  batch_size: 8
eval:
  episodes: 2
plan:
  simulations: 3
online:
  steps: 60
  envs: 2
  evaluations: 1
  evaluation_episodes: 1
