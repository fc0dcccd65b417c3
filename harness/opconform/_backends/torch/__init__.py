"""PyTorch, eager and exported. Nothing here imports torch before it is wanted."""
