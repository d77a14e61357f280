"""Compares two mathematical answers by their meaning."""

import atexit
import concurrent.futures
import contextlib
import decimal
import functools
import json
import re
import subprocess
import sys
import threading
from fractions import Fraction
from pathlib import Path
from typing import Any

import psutil

from analysis.answers.formulas import only_number
from analysis.answers.numbers import rational
from analysis.answers.spans import without_text_commands
from analysis.errors import AnalysisError

SECONDS = 5.0
"""The processor time that grading one text may take."""

_UNIT = re.compile(
    r"(?<=[\d}\s])(?:\\[ ,;!]|[~\s/]|\^\{?\\circ\}?|°[CF]?"
    r"|(?:\\(?:text|mbox|mathrm)\{(?![^{}]*(?:illion|thousand|hundred|squared|cubed|\d))(?!\s*[eijπ]\s*\})[^{}]*\}"
    r"|(?<![\\\w])(?:[ckm]m|[km]g|m[lL]|ft|lbs?|oz|mph|(?!\w*illion|thousand|hundred|squared|cubed)[a-z]{4,}))"
    r"(?:\^\{?[23]\}?)?){1,9}$"
)
_SHORT_UNIT = re.compile(r".*\d\\? (?:[a-zA-Z](?:/[a-z]+)?(?:\^\{?[23]\}?)?|(?=[a-z]*[aeiou])[a-z]{3,}(?: [a-z]+)*)")
"""One that counts as such only where the right answer is a plain number."""
_PERCENT = re.compile(r"\s*(?:\\?%|(?:\\text\{)?\s*percent\}?)$")
_CLOCK = re.compile(r"(?i)(?:\\text\{)?0?(\d+(?: ?: ?\d+)+)(?:[\\ ~,]|text\{|mathrm\{)*(?:([ap])\.? ?m\.?)?\}?")
_BASE = re.compile(r"(\w+?)_\{?(\d+)\}?")
_DIGITS = decimal.Context(prec=20, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX)


def equivalent(expected: str, given: str) -> bool:
    """Units aside. It raises `TimeoutError` if that takes over `SECONDS`."""
    if expected == given:
        return True
    clocks = _CLOCK.fullmatch(expected), _CLOCK.fullmatch(given)
    if clocks[0] and clocks[1]:  # two times are not one ratio
        halves = {clock[2].lower() for clock in clocks if clock and clock[2]}
        return clocks[0][1].replace(" ", "") == clocks[1][1].replace(" ", "") and len(halves) < 2
    if any(clock and re.search(r":\d\d\b", clock[1]) for clock in clocks):
        return False
    expected, given = _without_unit(expected), _without_unit(given)
    bases = _BASE.fullmatch(expected), _BASE.fullmatch(given)
    if bases[0] and bases[1]:
        return bases[0].groups() == bases[1].groups()
    wanted = _values(expected)
    if wanted and _SHORT_UNIT.fullmatch(without_text_commands(given)) and (number := only_number(given)):
        given = number.value
    if wanted and (found := _values(given)):
        if len(wanted) == len(found):  # both are percentages, or neither is
            return _is_rounded(wanted[0], found[0])
        return any(_is_rounded(one, other) for one in wanted for other in found)
    return bool(_ask("same", expected, given))


def ballot(answer: str) -> str:
    """A text that answers of one value share, so that votes are counted without comparing them in pairs."""
    if clock := _CLOCK.fullmatch(answer):
        return clock[1].replace(" ", "")
    answer = _without_unit(answer)
    if base := _BASE.fullmatch(answer):
        return "_".join(base.groups())
    if values := _values(answer):
        return str(_DIGITS.divide(values[0].numerator, values[0].denominator).normalize(_DIGITS))
    key = _ask("key", answer)
    with contextlib.suppress(decimal.DecimalException):
        return str(_DIGITS.create_decimal(key).normalize(_DIGITS))
    return str(key)


def _without_unit(formula: str) -> str:
    """A lone letter stays, since it may be a variable. So do words that nothing mathematical comes before."""
    unit = _UNIT.search(formula, max(0, len(formula) - 100)) if not _PERCENT.search(formula) else None
    return formula[: unit.start()].strip() if unit and re.search(r"[\d\\]", formula[: unit.start()]) else formula


def _values(formula: str) -> list[Fraction]:
    """Of a plain number. `50%` answers both "how many percent?" and "what share?"."""
    number = _PERCENT.sub("", formula)
    value = rational(number)
    return [] if value is None else [value] if number == formula else [value, value / 100]


def _is_rounded(one: Fraction, other: Fraction) -> bool:
    """Whether they are equal, or one is the other to six decimals and five digits."""
    has_no_end = any(10**60 % value.denominator for value in (one, other))
    is_short = any(10**60 % value.denominator == 0 for value in (one, other))
    return one == other or (has_no_end and is_short and abs(one - other) < min(1e-6, abs(one) * 1e-5))


def _ask(*question: str) -> Any:
    if (answer := _answer(question, SECONDS)) is None:
        raise TimeoutError
    return answer


class _Verifier:
    """Talks to a process that runs math-verify.

    A text such as `9^{9^{9^9}}` keeps Python busy inside one operation, where neither a signal nor a thread can stop
    it. So the process is ended at the limit, and another is started.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        self._reader = concurrent.futures.ThreadPoolExecutor(1)
        atexit.register(self._end)

    def ask(self, question: tuple[str, ...], seconds: float) -> Any:
        """None if it takes longer. Time that the process spends waiting for a busy machine does not count."""
        with self._lock:
            answer = ""
            try:
                process = self._process or self._start()
                assert process.stdin and process.stdout
                limit = self._seconds_used() + seconds
                print(json.dumps(question), file=process.stdin, flush=True)
                line = self._reader.submit(process.stdout.readline)
                while not concurrent.futures.wait([line], 0.05).done:
                    if self._seconds_used() > limit:
                        return None
                if not (answer := line.result()):
                    raise AnalysisError(f"math-verify's process was ended while it read {question[-1][:60]!r}")
            finally:
                if not answer:  # also after an interruption, whose late answer would be taken for the next one's
                    self._end()
            return json.loads(answer)

    def _seconds_used(self) -> float:
        return float(sum(self._worker.cpu_times()[:2]))

    def _start(self) -> "subprocess.Popen[str]":
        command = [sys.executable, "-P", str(Path(__file__).with_name("verifier.py"))]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
        assert self._process.stdout
        if not (greeting := self._process.stdout.readline().strip()).isdigit():
            raise AnalysisError(f"the math grader cannot start math-verify: {greeting or 'it gave no reason'}")
        self._worker = psutil.Process(int(greeting))  # on Windows, a virtual environment's Python only launches it
        return self._process

    def _end(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()


_answer = functools.lru_cache(maxsize=100_000)(_Verifier().ask)
