"""Benchmarks: typing replays, the llama.vim baseline, engine throughput and confidence calibration."""
