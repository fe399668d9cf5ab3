"""One vLLM engine of the GPU benchmark, with the commands of gpu_worker.py.

The model has the shapes of Qwen3-0.6B and random weights, so nothing is downloaded.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from gpu_worker import Commands, serve

# The engine runs in this process.
os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "HF_HUB_OFFLINE": "1"}
os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}

MODEL = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "num_hidden_layers": 28,
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
    "dtype": "bfloat16",
}
PROMPT_TOKENS, NEW_TOKENS = 8, 20


def start_engine(folder: Path) -> Any:
    os.environ |= {"VLLM_CACHE_ROOT": str(folder), "TORCHINDUCTOR_CACHE_DIR": str(folder)}
    from vllm import LLM, ModelRegistry
    from vllm.model_executor.models.qwen3 import Qwen3ForCausalLM
    from vllm.v1.executor import uniproc_executor

    (folder / "config.json").write_text(json.dumps(MODEL))
    # Or vLLM starts a second Python to inspect the class, and a TCP store that listens on every interface.
    ModelRegistry.register_model(Qwen3ForCausalLM.__name__, Qwen3ForCausalLM)
    uniproc_executor.get_distributed_init_method = lambda *_: f"file://{folder}/store"
    return LLM(
        str(folder),
        load_format="dummy",
        skip_tokenizer_init=True,
        enable_prefix_caching=False,
        max_model_len=2048,
        max_num_seqs=64,
        max_num_batched_tokens=2048,
        gpu_memory_utilization=0.04,
        kv_cache_memory_bytes=1 << 30,
    )


class Engine(Commands):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.engine = start_engine(folder)
        for batch in (1, 64):  # compiles now, while the other workers do
            self._generate(batch)

    def _generate(self, batch: int) -> float:
        """Microseconds for each token of a request."""
        from vllm import SamplingParams

        prompts = [{"prompt_token_ids": list(range(first, first + PROMPT_TOKENS))} for first in range(batch)]
        greedy = SamplingParams(temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, detokenize=False)
        start = time.perf_counter()
        self.engine.generate(prompts, greedy, use_tqdm=False)
        self.calls["decode_steps"] += NEW_TOKENS - 1
        return (time.perf_counter() - start) / NEW_TOKENS * 1e6

    def vllm_1(self) -> float:
        return self._generate(1)

    def vllm_64(self) -> float:
        return self._generate(64)

    def warm_up(self) -> None:
        self.pin()
        self._generate(64)


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(sys.stderr.fileno(), 1)  # vLLM logs to standard output
        # gpu.py deletes the folder. While this process lives, PyTorch waits for the store in it if it is missing.
        serve(Engine(Path(tempfile.mkdtemp())), answers)
