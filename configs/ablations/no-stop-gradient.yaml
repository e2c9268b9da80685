# The Worker's losses reach the Manager.
model:
  stop_gradient: false
