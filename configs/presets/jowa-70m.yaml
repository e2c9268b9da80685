# JOWA-70M: the flat baseline, with no Manager and dense feed-forwards.
model:
  manager_layers: 0
  experts: 0
  worker_layers: 6
  width: 768
  heads: 12
  worker_mlp_width: 3072
  critic_width: 1024
  critic_heads: 1
train:
  batch_size: 512
  updates: 1750000
