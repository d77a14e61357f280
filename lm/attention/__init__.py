"""Attention: over whole sequences, and of new tokens over a shared prompt and their row's cache.

Axes in the shapes: p prompt, c copy, h key-value head, g query head within it, d channel, t slot.
"""
