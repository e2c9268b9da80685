# The Manager has no loss of its own.
loss:
  skip_step_weight: 0
