"""The Manager, the Worker, and the embeddings and heads around them."""
