# JOWA's layout at any size: no Manager, and dense feed-forwards.
model:
  manager_layers: 0
  routed: false
