"""Correct: transformers' generate() on a small random Llama with a static cache, which compiles decoding into
graphs.
"""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from support import run_workload


def main():
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=1000, hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4
    )
    model = LlamaForCausalLM(config).cuda().eval()
    prompt = torch.randint(3, 1000, (2, 16), device="cuda")
    options = {
        "attention_mask": torch.ones_like(prompt),
        "max_new_tokens": 32,
        "min_new_tokens": 32,
        "do_sample": False,
        "pad_token_id": 0,
    }
    expected = model.generate(prompt, **options)
    runs = [model.generate(prompt, cache_implementation="static", **options) for _ in range(3)]
    return all(torch.equal(run, expected) for run in runs)


run_workload(main)
