"""The model families, by the `model_type` of their `config.json`."""

from lm.architecture import Architecture
from lm.families import gpt2, llama, neox
from lm.families.family import Family
from lm.files.settings import Settings

FAMILIES = {
    "gpt2": gpt2.GPT2,
    "gpt_neox": neox.NEOX,
    "llama": llama.LLAMA,
    "mistral": llama.MISTRAL,
    "qwen2": llama.QWEN2,
    "qwen3": llama.QWEN3,
    "gemma3_text": llama.GEMMA3,
}


def translate(config: Settings) -> tuple[Family, Architecture]:
    """Read a `config.json`. A feature that the transformer lacks is refused by name."""
    family = config.choice("model_type", FAMILIES)
    config.require(quantization_config=None, per_layer_config=None)
    return family, family.translate(config)
