"""Training: the optimiser step, new models and tokenizers, and orbax checkpoints."""
