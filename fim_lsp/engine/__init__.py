"""The inference engine: takes prompts, and streams text with its probability."""
