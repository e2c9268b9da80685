# The Manager reads one token in 8.
model:
  stride: 8
