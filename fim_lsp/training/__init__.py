"""Training: the FIM transform and LoRA adapters, the next-edit reranker, and the seq2seq documentation rewriter."""
