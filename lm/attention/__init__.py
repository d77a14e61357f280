"""Attention: within whole sequences, and of new tokens over a pool of pages.

Axes in the shapes: p sequence, t token, h key-value head, g query head within it, d channel.
"""
