"""Resampling over prompts, and the intervals and tests that follow from it."""
