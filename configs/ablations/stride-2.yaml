# The Manager reads one token in 2.
model:
  stride: 2
