# Dense feed-forwards with as many parameters as the experts.
model:
  routed: false
