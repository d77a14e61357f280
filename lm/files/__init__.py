"""The files that describe a model: where they are, its settings, its tokenizer and its chat template."""
