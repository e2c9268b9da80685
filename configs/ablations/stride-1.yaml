# The Manager reads every token.
model:
  stride: 1
