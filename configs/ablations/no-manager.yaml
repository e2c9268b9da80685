# Only the Worker, routed by its tokens.
model:
  manager_layers: 0
