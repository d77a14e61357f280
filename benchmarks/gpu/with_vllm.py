"""Times vLLM on the grid of unequal lengths, on one GPU, with random weights of its own."""

import importlib
import itertools
import json
import os
import time
from pathlib import Path
from typing import Any

from benchmarks import shapes
from benchmarks.gpu.sizes import TEMPERATURES, TOP_PS, Size, unequal


def unequal_grid(size: Size, folder: Path) -> dict[str, Any]:
    os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    vllm = importlib.import_module("vllm")
    model = shapes.describe(size.model, folder, architectures=["Qwen3ForCausalLM"])
    prompts, lengths, cap = unequal(size, json.loads(Path(model, "config.json").read_text("utf-8"))["vocab_size"])
    longest = max(map(len, prompts)) + cap
    engine = vllm.LLM(model, load_format="dummy", skip_tokenizer_init=True, dtype="bfloat16", max_model_len=longest)
    inputs, settings = [], []
    for prompt, of_prompt in zip(prompts, lengths, strict=True):
        for (temperature, top_p), length in zip(itertools.product(TEMPERATURES, TOP_PS), of_prompt, strict=True):
            inputs.append({"prompt_token_ids": prompt})
            own = {"temperature": temperature, "top_p": top_p, "max_tokens": length}
            settings.append(vllm.SamplingParams(**own, ignore_eos=True, detokenize=False))
    engine.generate([{"prompt_token_ids": [1]}], settings[0], use_tqdm=False)  # a warm-up
    start = time.perf_counter()
    tokens = sum(len(result.outputs[0].token_ids) for result in engine.generate(inputs, settings, use_tqdm=False))
    return {"version": vllm.__version__, "tokens": tokens, "seconds": time.perf_counter() - start}
