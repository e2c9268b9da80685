# JOWA-150M: the flat baseline, with no Manager and dense feed-forwards.
model:
  manager_layers: 0
  experts: 0
  worker_layers: 12
  width: 768
  heads: 12
  worker_mlp_width: 3072
  critic_width: 1792
  critic_heads: 3
train:
  batch_size: 512
  updates: 1750000
