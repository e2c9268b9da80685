# The size of the paper's ablations. Its layout is unpublished; this one has about its parameters.
model:
  manager_layers: 2
  worker_layers: 2
  worker_mlp_width: 1024
