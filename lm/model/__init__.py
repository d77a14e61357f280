"""The transformer, its blocks and its named weights."""
