"""Stage 4: turns records into each model's prompts and human continuations."""
