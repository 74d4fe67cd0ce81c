"""Model runners on torch tensors."""
