# JOWA-40M: the flat baseline, with no Manager and dense feed-forwards.
model:
  manager_layers: 0
  experts: 0
  worker_layers: 4
  width: 512
  heads: 8
  worker_mlp_width: 2048
  critic_width: 768
  critic_heads: 1
train:
  batch_size: 512
  updates: 1750000
