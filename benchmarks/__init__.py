"""Speed measurements. Run them from the checkout, as `python -m benchmarks.<name>`, on an idle machine."""
