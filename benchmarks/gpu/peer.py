"""Times `transformers.generate` on as many rows as the grid has. One call has one setting, so all rows get the same."""

import time
from typing import Any

import torch
import transformers

from benchmarks.gpu.sizes import CELLS, TEMPERATURES, TOP_PS, Size, random_prompts
from benchmarks.shapes import CONFIGS


def grid(size: Size, platform: str) -> dict[str, Any]:
    if platform != "cpu" and not torch.cuda.is_available():
        return {"skipped": f"torch {torch.__version__} cannot use this {platform.upper()}"}
    config = transformers.AutoConfig.for_model(**CONFIGS[size.model])
    with torch.device("cpu" if platform == "cpu" else "cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
        prompts = torch.tensor(random_prompts((size.prompt_tokens,) * size.prompts, config.vocab_size))
    settings = {"do_sample": True, "temperature": TEMPERATURES[0], "top_p": TOP_PS[0], "top_k": 0}
    settings |= {"num_return_sequences": CELLS, "attention_mask": torch.ones_like(prompts), "pad_token_id": 0}
    model.generate(prompts, max_new_tokens=4, **settings).cpu()  # a warm-up
    start = time.perf_counter()
    output = model.generate(prompts, max_new_tokens=size.new_tokens, **settings).cpu()
    seconds = time.perf_counter() - start
    return {"version": transformers.__version__, "tokens": output[:, size.prompt_tokens :].numel(), "seconds": seconds}
