"""An engine backed by an inference server: the local decode loop, with logprobs fetched over HTTP."""
