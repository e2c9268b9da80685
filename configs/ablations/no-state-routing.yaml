# The gate sees the Manager's context alone.
model:
  gate_sees_token: false
