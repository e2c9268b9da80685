# No loss keeps the experts in use.
loss:
  balance_weight: 0
