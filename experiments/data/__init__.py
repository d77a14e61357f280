"""Stage 3: reads records from files, URLs, Hub datasets and the built-in corpus."""
