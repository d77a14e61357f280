"""Search methods: the ways in which the loop turns logits into tokens.

Every public `Search` class in any module of this folder but `method` is part of the notation.
"""
