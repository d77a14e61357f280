"""Reads the text of a compiled program: the bytes that it moves, and what it sends between devices.

The bytes are an estimate. Each kernel is taken to read its operands from memory and to write its result there, with
no help from a cache. A slice reads only what it gives, and an update in place writes only what it is given.
"""

import collections
import math
import re
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

# The search for a threshold counts so many passes. docs/gpu.md says where the figure comes from.
SEARCH_PASSES = 8

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "add-dependency", "after-all"}
_ELEMENTWISE = {"bitcast", "convert", "add", "multiply"}
_SLICES = {"slice", "dynamic-slice", "gather"}
_UPDATE_OPERAND = {"dynamic-update-slice": 1, "scatter": -1}
_COLLECTIVES = (
    "all-reduce",
    "all-gather",
    "all-to-all",
    "reduce-scatter",
    "collective-permute",
    "collective-broadcast",
)
_SORTS = re.compile(r'custom_call_target="[^"]*(sort|top_?k)', re.IGNORECASE)
_HEADING = re.compile(r"(?P<entry>ENTRY )?%(?P<name>\S+) \(.*\{")
_INSTRUCTION = re.compile(
    r"\s+(?:ROOT )?%(?P<name>\S+) = (?P<shape>\(.*?\)|\S+) (?P<opcode>[\w-]+)\((?P<inside>.*?)\)(?P<rest>,.*)?"
)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(?P<bits>\d+))\[(?P<sizes>[\d,]*)\]")


class Instruction(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def bytes(self) -> int:
        arrays = _ARRAY.findall(self.shape)
        if self.opcode == "custom-call":  # a library's workspace is not a result
            arrays = [array for array in arrays if array[0] != "8"]
        return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sizes))) for bits, sizes in arrays)

    def called(self, *keys: str) -> list[str]:
        """The computations that these attributes name."""
        values = re.findall(rf"\b(?:{'|'.join(keys)})=(\{{.*?\}}|\S+)", self.attributes)
        return re.findall(r"%([\w.-]+)", " ".join(values))


Computation = dict[str, Instruction]
"""By name. The last one is the result."""


class Program:
    def __init__(self, text: str, passes: Mapping[str, int] = {}) -> None:
        """`passes` are those of loops whose length depends on the data, by the scope that each stands in."""
        self._named_passes = passes
        self._computations: dict[str, Computation] = {}
        for line in text.splitlines():
            if heading := _HEADING.fullmatch(line):
                current = self._computations.setdefault(heading["name"], {})
                if heading["entry"]:
                    self._entry = heading["name"]
            elif self._computations and (found := _INSTRUCTION.fullmatch(line)):
                operands = re.findall(r"%([\w.-]+)", found["inside"])
                instruction = Instruction(found["name"], found["shape"], found["opcode"], operands, found["rest"] or "")
                current[instruction.name] = instruction

    def copies_of(self, sizes: Container[int]) -> int:
        """How many kernels of one call write a whole array that has one of these sizes in bytes."""
        return sum(
            times
            for kernel, computation, times in self._kernels(self._entry, 1)
            if any(size in sizes for size in self._results(kernel, computation))
        )

    def longest_sort(self) -> int:
        """The longest axis that any sort or top-k kernel is given."""
        lengths = [0]
        for computation in self._computations.values():
            for instruction in computation.values():
                if instruction.opcode == "sort" or (
                    instruction.opcode == "custom-call" and _SORTS.search(instruction.attributes)
                ):
                    lengths.append(int(re.findall(r"(\d+)\]", computation[instruction.operands[0]].shape)[0]))
        return max(lengths)

    def traffic(self) -> collections.Counter[str]:
        """The bytes that one call moves, by each kernel's kind and shape."""
        moved: collections.Counter[str] = collections.Counter()
        for kernel, computation, times in self._kernels(self._entry, 1):
            moved[f"{kernel.name.rstrip('.0123456789')} {kernel.shape}"] += times * self._moved(kernel, computation)
        return moved

    def collectives(self) -> collections.Counter[str]:
        """How many of each kind one call makes."""
        counts: collections.Counter[str] = collections.Counter()
        for kernel, _, times in self._kernels(self._entry, 1):
            if (kind := kernel.opcode.removesuffix("-start")) in _COLLECTIVES:
                counts[kind] += times
        return counts

    def _kernels(self, name: str, times: int) -> Iterator[tuple[Instruction, Computation, int]]:
        """Each kernel that runs, with how often. All branches of a conditional count."""
        computation = self._computations[name]
        for instruction in computation.values():
            if instruction.opcode == "while":
                yield from self._kernels(instruction.called("body")[0], times * self._passes(instruction))
            elif instruction.opcode in ("conditional", "call", "async-start"):
                keys = ("branch_computations", "true_computation", "false_computation", "to_apply", "calls")
                for inner in instruction.called(*keys):
                    yield from self._kernels(inner, times)
            elif instruction.opcode not in _FREE and not instruction.opcode.endswith("-done"):
                yield instruction, computation, times

    def _passes(self, loop: Instruction) -> int:
        if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', loop.attributes):
            return int(known[1])
        scope = re.search(r'(\w+)/while"', loop.attributes)
        return self._named_passes.get(scope[1] if scope else "", SEARCH_PASSES)

    def _moved(self, kernel: Instruction, around: Computation) -> int:
        if kernel.opcode == "fusion":
            body = self._computations[kernel.called("calls")[0]]
            read = sum(_read(instruction, body) for instruction in body.values() if instruction.opcode == "parameter")
        else:
            read = sum(_read(around[name], {kernel.name: kernel}) for name in set(kernel.operands))
        return read + sum(self._results(kernel, around))

    def _results(self, kernel: Instruction, around: Computation) -> list[int]:
        """The bytes that a kernel writes to each of its results."""
        if kernel.opcode == "fusion":
            body = self._computations[kernel.called("calls")[0]]
            return _written(list(body.values())[-1], body)
        return _written(kernel, around)


def _read(array: Instruction, body: Computation) -> int:
    """How much of an input the instructions of `body` read."""
    share = 0.0
    for user in (instruction for instruction in body.values() if array.name in instruction.operands):
        is_first = user.operands[0] == array.name
        if user.opcode in _ELEMENTWISE and any(user.name in instruction.operands for instruction in body.values()):
            share += _read(user, body) / max(1, user.bytes)
        elif is_first and user.opcode in _SLICES:
            share += user.bytes / max(1, array.bytes)
        elif not (is_first and user.opcode in _UPDATE_OPERAND):
            share += 1
    return int(min(1.0, share) * array.bytes)


def _written(result: Instruction, body: Computation) -> list[int]:
    if result.opcode in ("tuple", "bitcast"):
        return [size for name in result.operands for size in _written(body[name], body)]
    if result.opcode in _UPDATE_OPERAND:
        return [body[result.operands[_UPDATE_OPERAND[result.opcode]]].bytes]
    return [result.bytes]
