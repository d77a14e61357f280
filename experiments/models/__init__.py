"""Stage 2: opens the models that a config names, and loads their weights when a later stage needs them."""
