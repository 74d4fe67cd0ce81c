"""The language server. It is the only package that imports pygls and lsprotocol."""
