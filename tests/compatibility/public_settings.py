"""The settings that users may have in a config file, in editor settings or on a command line."""

SETTING_DEFAULTS = {
    "enabled": True,
    "languages": {},
    "model": "",
    "adapter": "auto",
    "device": "auto",
    "threads": 0,
    "prompt_cache_mb": 224,
    "idle_seconds": 900,
    "cache_folder": "",
    "work_ahead": "plugged-in",
    "layout": "auto",
    "family": "",
    "families": {},
    "prefix_tokens": 320,
    "suffix_tokens": 256,
    "similar_tokens": 384,
    "signature_tokens": 128,
    "edit_tokens": 96,
    "primer_tokens": 256,
    "other_files": True,
    "min_probability": 0.4,
    "blocks": True,
    "max_tokens": 256,
    "comments": True,
    "follow_ups": True,
    "follow_up_probability": 0.45,
    "prose_model": "",
    "statistics": True,
    "engine.url": "",
    "engine.kind": "vllm",
    "engine.model": "",
    "engine.timeout_seconds": 10.0,
}
SETTING_CHOICES = {
    "device": "auto cuda mps cpu",
    "work_ahead": "plugged-in always never",
    "layout": "auto psm spm anchored suffix-first",
    "engine.kind": "vllm sglang llama.cpp ollama",
    "adapter": "auto none",
    "family": "granite-4 qwen-coder codegemma starcoder granite-code starcoder2 mellum santacoder code-llama "
    "deepseek-coder codestral seed-coder",
}


def get_flag_name(setting_name):
    return "--" + setting_name.replace("_", "-").replace(".", "-")
