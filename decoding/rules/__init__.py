"""The built-in rules. Every public `Rule` class in any module of this folder is part of the notation."""
