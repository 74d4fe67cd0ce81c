"""Fill-in-the-middle code suggestions from a model on your own machine."""

from fim_lsp.common.hub_environment import configure_hub_environment

__version__ = "0.1.0"

# Here, because every entry point must run it before anything imports huggingface_hub.
configure_hub_environment()
