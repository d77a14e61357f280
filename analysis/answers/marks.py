"""Where a text says that its answer stands: in a tag, in a box, after `####`, or after "the answer is"."""

import re
from typing import NamedTuple

from analysis.answers.spans import Span

_BOX_OR_BRACE = re.compile(r"(?P<box>\\(?:boxed|fbox)\s{0,9}\{)|\\.|[{}]")
_FILLED = re.compile(r"(?!\s*(?:\\phantom\{[^{}]*\}|\\q?quad|\\[ ,;]|\?)?\s*\Z)")
_TAG = re.compile(r"<(answer|final_answer)>|<\|begin_of_box\|>", re.IGNORECASE)
_TAG_ENDS = re.compile(r"</(answer|final_answer)>|<\|end_of_box\|>", re.IGNORECASE)
_HASHES = re.compile(r"(?<!#)####(?!#)[ \t]*([^\n]*)")
_BETWEEN_BOXES = re.compile(
    r"(?:[\s$*]|\\[()\[\] ,;]|\\q?quad|\\text\{|\}|(?P<joint>[,;、和或]|\band\b|\bor\b)|\b[a-zA-Z](?:_\{?\w\}?)?\s?=)++"
)
_DECLARES = re.compile(
    r"(?:(?i:\banswer\b[*_ ]{0,3}(?:is\b|would be\b|[:=])|\b(?:antwort|respuesta|réponse|ответ) ?:)"
    r"|答案[是为為:\N{FULLWIDTH COLON}]|答えは|^A:)[*_:\N{FULLWIDTH COLON}\s]{0,20}",
    re.MULTILINE,
)
_SENTENCE_ENDS = re.compile(r"[.!?][*_]{0,3}(?:\s|\Z)|[\n。]|,? (?:because|since)\b|, (?:not|which|as)\b|\Z")
_DISPLAY = re.compile(r"\\\[.{1,500}?\\\]|\$\$.{1,500}?\$\$", re.DOTALL)
_LIST_GOES_ON = re.compile(r"1\.[*_]{0,2} \S")
_CORRECTS = re.compile(r"(?i)\b(?:wait|actually|rather|instead|sorry|oops|correction|mistake|no,)|不对")


class Boxes(NamedTuple):
    closed: list[Span]
    """The contents of those that are filled and hold no other, in order."""
    starts: list[int]
    """Where the command of each of them starts."""
    unclosed: re.Match[str] | None
    """The opening of the last one that is never closed."""


def boxes_in(text: str) -> Boxes:
    open_braces: list[re.Match[str]] = []
    closed: list[Span] = []
    starts: list[int] = []
    for token in _BOX_OR_BRACE.finditer(text):
        if token["box"] or token[0] == "{":
            open_braces.append(token)
        elif token[0] == "}" and open_braces and (opening := open_braces.pop())["box"]:
            holds_another = closed and opening.end() < closed[-1][0]
            if not holds_another and _FILLED.match(text, opening.end(), token.start()):
                closed.append((opening.end(), token.start()))
                starts.append(opening.start())
    return Boxes(closed, starts, next((brace for brace in reversed(open_braces) if brace["box"]), None))


def last_boxes(text: str) -> list[Span]:
    """The content of the last closed box, after those of the boxes that a comma, "and" or "or" joins to it.

    Failing that, an open box counts to the end of its line, since a stop string may have taken its brace.
    """
    closed, starts, unclosed = boxes_in(text)
    if not closed:
        line = unclosed and re.compile(r"\S[^\n]*").search(text, unclosed.end())
        return [line.span()] if line else []
    first = len(closed) - 1
    while first and (between := _BETWEEN_BOXES.fullmatch(text, closed[first - 1][1] + 1, starts[first])):
        if not between["joint"]:
            break
        first -= 1
    return closed[first:]


def opened_by(prompt: str) -> str:
    """The end of the prompt from a box or a tag that its last line opens, and leaves for the text to fill."""
    last_line = prompt.rstrip().rpartition("\n")[2]
    *_, tag = None, *_TAG.finditer(last_line)
    opening = boxes_in(last_line).unclosed or (tag if tag and tag.end() == len(last_line) else None)
    return last_line[opening.start() :] + prompt[len(prompt.rstrip()) :] if opening else ""


def tagged(text: str) -> Span | None:
    """The content of the last `<answer>`. A stop string may have taken its closing tag."""
    *_, opening = None, *_TAG.finditer(text)
    if not opening:
        return None
    closing = _TAG_ENDS.search(text, opening.end())
    span = opening.end(), closing.start() if closing else len(text)
    return span if text[slice(*span)].strip() else None


def after_hashes(text: str) -> Span | None:
    """The rest of the line after the last `####`, which is GSM8K's mark. It may also be a heading in Markdown."""
    *_, last = None, *_HASHES.finditer(text)
    return last.span(1) if last and last[1].strip() else None


def declared(text: str) -> Span | None:
    """The rest of the sentence after the last "the answer is", unless the text goes on to correct itself."""
    *_, last = None, *_DECLARES.finditer(text)
    if not last or _LIST_GOES_ON.match(text, last.end()) or _CORRECTS.search(text, last.end()):
        return None
    if display := _DISPLAY.match(text, last.end()):
        return display.span()
    end = _SENTENCE_ENDS.search(text, last.end())
    return (last.end(), end.start()) if end and end.start() > last.end() else None
