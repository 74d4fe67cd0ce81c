"""The scheduler, the prefix cache, the per-client sequence runner and model loading."""
