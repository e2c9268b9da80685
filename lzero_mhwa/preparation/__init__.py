"""The stages before training: episodes, then a tokenizer, then tokens."""
