"""The `fim-lsp` command line: argument parsing, and a module with a `run` function for each subcommand."""
