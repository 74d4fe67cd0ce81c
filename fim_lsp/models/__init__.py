"""Model files: configs, checkpoints, tokenizers, LoRA adapters, downloads and the model catalogue."""
