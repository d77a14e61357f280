"""Stage 1: reads a config, checks it, and loads its plug-ins."""
