"""The capabilities that the bundled editor plugins declare under `experimental`."""

from pygls.lsp.server import LanguageServer


def has_experimental_capability(server: LanguageServer, name: str) -> bool:
    experimental = server.client_capabilities.experimental
    return isinstance(experimental, dict) and bool(experimental.get(name))
