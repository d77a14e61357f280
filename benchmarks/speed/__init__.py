"""Generation side by side with transformers and CTranslate2. Run `python -m benchmarks.speed --help`."""
