import linecache

import pytest

from experiments.code_fingerprint import fingerprint

SOURCE = """
import functools, jax, numpy as np

LIMITS, TABLE, UNUSED = {"low": 1}, np.arange(5000), 1

@jax.jit
def helper(x, power=2):
    return [x**power for _ in range(3)]

def recursive(n):
    return recursive(n - 1) if n else 0

bound, mapped = functools.partial(max, 7), jax.vmap(lambda x: x + 11)

class Helper:
    def __init__(self):
        self.size = 19

class Base:
    first: int
    second: int

    @staticmethod
    def shift():
        return 0.25

class Mine(Base):
    strength: float = 0.5

    @functools.cached_property
    def cached(self):
        return 13

    def __call__(self, x):
        if x > LIMITS["low"]:
            x = helper(x, TABLE) + recursive(3)
        return bound(mapped(x)) - self.shift() + Helper().size

class Other:
    size = 17
"""


def of(source, scope):
    scope = dict(scope)
    name = f"<cell {hash(source)}>"
    if scope:  # as in a notebook, which keeps the source
        linecache.cache[name] = len(source), None, source.splitlines(True), name
    exec(compile(source, name if scope else "<string>", "exec"), scope)
    return fingerprint(scope["Mine"])


@pytest.mark.parametrize(
    ("old", "new", "matters"),
    [
        ("class Mine(Base):", '# A comment.\n\nclass Mine(Base):\n    "A docstring."', False),
        ("        if x >", '        "A docstring."\n        pass\n        if x >', False),
        ("helper(x, TABLE)", "helper(\n x,\n TABLE,\n)", False),
        ("5000), 1", "5000), 2", False),
        ("17", "18", False),
        ("x > LIMITS", "x >= LIMITS", True),
        ("        return bound", "            return bound", True),
        ('"low": 1', '"low": 1.0', True),
        ("np.arange(5000)", "np.arange(5000) * (np.arange(5000) != 2500)", True),
        ("power=2", "power=3", True),
        ("x**power", "x*power", True),
        ("else 0", "else 1", True),
        ("max, 7", "max, 8", True),
        ("11", "12", True),
        ("0.25", "0.26", True),
        ("0.5", "0.6", True),
        ("13", "14", True),
        ("19", "20", True),
        ("first: int\n    second", "second: int\n    first", True),
    ],
)
@pytest.mark.parametrize("scope", [{"__name__": "notebook"}, {}], ids=["module", "bare exec"])
def test_an_edit_counts_only_if_it_can_change_what_the_class_does(old, new, matters, scope):
    assert SOURCE.count(old) == 1
    assert (of(SOURCE.replace(old, new), scope) != of(SOURCE, scope)) == matters


def test_the_fingerprint_of_source_does_not_rest_on_bytecode(monkeypatch):
    monkeypatch.setattr("experiments.code_fingerprint._Describer._code", None)
    assert of(SOURCE, {"__name__": "notebook"})
    with pytest.raises(TypeError):
        of(SOURCE, {})
