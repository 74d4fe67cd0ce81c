"""The engine daemon, one process shared by all of a user's editors and commands, and its IPC client."""
