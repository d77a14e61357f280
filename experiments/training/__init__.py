"""`decodelab train`: from a config to a folder of checkpoints."""
