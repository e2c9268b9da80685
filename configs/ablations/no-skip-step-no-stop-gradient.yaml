# The Manager learns from the Worker's losses alone.
model:
  stop_gradient: false
loss:
  skip_step_weight: 0
