# Learns online from scratch, on top of `quick`. Random play fits the tokenizer and starts the model.
data:
  policy: random
  steps: 20000
online:
  steps: 100000
  epsilon: 0.1
  offline_share: 0.1
loss:
  cql_weight: 0.1
  advantage_scale: 0.5
