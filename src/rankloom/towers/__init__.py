"""Embedding models. Only the training modules import PyTorch, and searching needs none of them."""
