"""Reads which option of a multiple-choice question a text takes. An option is spelled as its letter."""

from collections.abc import Sequence
from typing import Literal, get_args

import regex

from analysis.answers import marks
from analysis.answers.spans import Answer, stripped, without_text_commands

Form = Literal["letter", "index", "text"]
"""How the right answers name a choice."""
FORMS: tuple[Form, ...] = get_args(Form)
LETTERS = 26

_USUAL_LETTERS = 10
_NARROW = {0xFF21 + index: ord("A") + index for index in range(LETTERS)}  # from full-width capitals
_DECORATION = " \t\r\n$*_`()[]{}.:\"'\\。\N{FULLWIDTH LEFT PARENTHESIS}\N{FULLWIDTH RIGHT PARENTHESIS}"
_IN_A_WORD = r"[\p{Latin}\d'\N{RIGHT SINGLE QUOTATION MARK}-]"
# "A" and "I" are words too.
_LETTER = rf"(?![AI] (?!because|since|as\b|is\b|and\b|or\b|nor\b)[a-z])(?P<letter>[A-Z])(?!{_IN_A_WORD}|_[^_\W]|\.\w)"
_OPENING = r"(?:[\s$*_`(\[{:\"'\N{FULLWIDTH LEFT PARENTHESIS}\N{FULLWIDTH COLON}]|\\[a-z(]{1,8}){0,12}+"
_CLOSING = r"(?:[ $*_`)\]}\"'\N{FULLWIDTH RIGHT PARENTHESIS}]|\\[)\]]){0,9}+"
_WRONG = r"(?:incorrect|wrong|false|not|n't|(?:an)?other|worst|eliminated|excluded|tempting)"
_DECLARES = regex.compile(
    rf"(?i)(?:(?<!{_WRONG}\ )\b(?:answer|(?:correct|right|best|final|my)\ (?:option|choice)|(?P<weak>option|choice)"
    r"(?<!(?:correct|right|best|final|my|first|second|next|last)\ \w+)"
    r"|antwort|respuesta|réponse|resposta|risposta|ответ)"
    r"\b[*_ ]{0,3}(?:(?:is|would\ be|must\ be|should\ be|ist|es|est)\b|[:=])"
    rf"|(?:答案|答え|正解|정답)(?:[是为為は은:\N{{FULLWIDTH COLON}}]|选项?)|故选"
    r"|(?m:^A:(?=\ \(?[A-Z][.)]?\s*?$)))"
    rf"(?:{_OPENING}(?:option\ |choice\ |选项))?{_OPENING}"
)
_DECLARED = regex.compile(rf"{_LETTER}|(?P<letter>[a-z])(?=[*_$]{{0,2}}(?:[)\]}}]|[.,](?!\w)|\s*?$))", regex.MULTILINE)
_ANOTHER = regex.compile(
    rf"(?:{_CLOSING}(?:[,;/&+、和或\N{{FULLWIDTH COMMA}}]|\b(?:and|or)(?: maybe| perhaps)?\b)){{0,2}}"
    rf"{_CLOSING}(?:[ $*_(\[{{]|\\[a-z]+){{0,9}}"
    rf"(?:{_LETTER}(?!\ (?:is|are|was)\b)|(?<=[,/] ?|or |and )(?P<letter>[a-z])(?![ \w']))"
)
_LEADING = regex.compile(
    r"^(?:[ $*_(\[]|\\text[a-z]{0,2}\{){0,6}(?P<letter>[A-Z])[$*_}]{0,2}(?:[.):\]](?!\w)|[ \r]{0,9}$)", regex.MULTILINE
)
_DECORATED = regex.compile(r"(?:\(|\*\*|__|\$)(?P<letter>[A-Z])(?:\)|\.?\*\*|__|\$)")
_ALONE = regex.compile(rf"(?<!{_IN_A_WORD}|°|\w\.){_LETTER}")
_DENIED_BEFORE = regex.compile(
    rf"(?i)(?<=(?:\b(?:(?:can)?not|never|neither|nor|except|eliminate|rule\ out|than"
    rf"|{_WRONG}\ (?:answer|option|choice)\ is)"
    r"|n't|不是|不选)(?:\ be|\ choose|\ pick)?(?:\ option|\ choice)?[ $*_(:]{0,6})"
)
_DENIED_AFTER = regex.compile(rf"(?i){_CLOSING}(?:is\ ?{_WRONG}|can(?:not|'t)|不|错)")


def letter_of(index: int) -> str:
    return chr(ord("A") + index)


def index_of(letter: str) -> int:
    return ord(letter) - ord("A")


def named_by(answer: str, form: Form, choices: Sequence[str]) -> str | None:
    """The letter of the choice that `answer` names in that form, if it names one."""
    bare, index = without_text_commands(answer).strip(_DECORATION), None
    if form == "letter" and regex.fullmatch("[A-Za-z]", bare):
        index = index_of(bare.upper())
    elif form == "index" and regex.fullmatch(r"[0-9]{1,4}(\.0)?", answer.strip()):
        index = int(float(answer))
    elif form == "text":
        exact = (number for number, choice in enumerate(choices) if choice == answer)
        alike = (number for number, choice in enumerate(choices) if _plain(choice) == _plain(answer))
        index = next(exact, next(alike, None))
    return letter_of(index) if index is not None and index < (len(choices) or LETTERS) else None


def chosen(text: str, choices: Sequence[str], by_index: bool = False) -> Answer | None:
    """The later of a box and a declaration counts. Without either, a text must name one choice and deny any other.

    A number is an index unless a choice has a digit. `by_index` allows that where the choices are not known.
    """
    if not text.strip():
        return None
    text = text.translate(_NARROW)
    has_digits = any(regex.search(r"\d", choice) for choice in choices)
    forms: list[Form] = ["letter", "text", "index"] if (choices or by_index) and not has_digits else ["letter", "text"]
    if letter := _named(text, forms, choices):
        return Answer(letter, stripped(text))
    boxes, (place, declared) = marks.last_boxes(text), _declared(text, choices)
    if boxes:
        letters = {_in_a_box(text[slice(*box)], forms if place < 0 else forms[:2], choices) for box in boxes}
        if place < 0 or (place <= boxes[-1][0] and None not in letters):
            return Answer(letter, boxes[-1]) if len(letters) == 1 and (letter := letters.pop()) else None
    return declared if place >= 0 else _only_one(text, choices)


def _named(text: str, forms: Sequence[Form], choices: Sequence[str]) -> str | None:
    return next(filter(None, (named_by(text, form, choices) for form in forms)), None)


def _in_a_box(content: str, forms: Sequence[Form], choices: Sequence[str]) -> str | None:
    """A letter inside a formula names nothing."""
    leading = _LEADING.match(content.strip())
    if leading and _is_a_choice(leading["letter"], choices) and not _has_another(content.strip(), leading, choices):
        return str(leading["letter"])
    return _named(content, forms, choices)


def _declared(text: str, choices: Sequence[str]) -> tuple[int, Answer | None]:
    """Where the last declaration of a choice stands, or -1, and its choice. One of several letters gives none."""
    for opening in sorted(_DECLARES.finditer(text), key=lambda match: (not match["weak"], match.start()), reverse=True):
        start = opening.end()
        if (letter := _DECLARED.match(text, start)) and _is_a_choice(letter["letter"], choices):
            is_one = not _has_another(text, letter, choices)
            return start, Answer(letter["letter"].upper(), letter.span("letter")) if is_one else None
        words = regex.split(r"[.!](?:\s|$)|\n|,? because ", text[start : start + 300], maxsplit=1)[0].rstrip(" *_$")
        if words and (named := named_by(words, "text", choices)):
            return start, Answer(named, (start, start + len(words)))
    return -1, None


def _has_another(text: str, letter: "regex.Match[str]", choices: Sequence[str]) -> bool:
    """The choice's own text may follow its letter, and may itself be something like "A and B"."""
    another, index = _ANOTHER.match(text, letter.end("letter")), index_of(letter["letter"].upper())
    if not another or another["letter"] == letter["letter"] or not _is_a_choice(another["letter"], choices):
        return False
    return not (choices and text.startswith(choices[index].strip() or "\0", another.start("letter")))


def _only_one(text: str, choices: Sequence[str]) -> Answer | None:
    def letters(pattern: "regex.Pattern[str]") -> list[Answer]:
        found = (Answer(match["letter"], match.span("letter")) for match in pattern.finditer(text))
        return [answer for answer in found if _is_a_choice(answer.value, choices)]

    def is_denied(answer: Answer) -> bool:
        return bool(_DENIED_BEFORE.match(text, answer.span[0]) or _DENIED_AFTER.match(text, answer.span[1]))

    signs = letters(_LEADING), letters(_DECORATED), _quoted(text, choices), letters(_ALONE)
    denied = {answer.value for found in signs for answer in found if is_denied(answer)}
    for found in signs:
        if kept := [answer for answer in found if answer.value not in denied]:
            last = kept[-1]
            is_listed = any(
                _is_a_choice(other["letter"], choices) and last.value in (answer.value, other["letter"])
                for answer in signs[-1]
                if (other := _ANOTHER.match(text, answer.span[1])) and other["letter"] != answer.value
            )
            return last if len({answer.value for answer in kept}) == 1 and not is_listed else None
    return None


def _is_a_choice(letter: str, choices: Sequence[str]) -> bool:
    return index_of(letter.upper()) < (len(choices) or _USUAL_LETTERS)


def _quoted(text: str, choices: Sequence[str]) -> list[Answer]:
    """The choices whose whole text occurs, but not just as a part of a longer one."""
    filled = [index for index, choice in enumerate(choices) if _plain(choice)]
    options = (
        rf"(?P<c{index}>{regex.escape(choices[index].strip().removesuffix('.'))})"
        for index in sorted(filled, key=lambda index: -len(choices[index]))
    )
    pattern = rf"(?i)(?<![\w.\N{{MINUS SIGN}}/^-]|\d,)(?:{'|'.join(options)})(?!\w|[.,/^]\d)"
    matches = regex.finditer(pattern, text) if filled else ()
    return [Answer(letter_of(int(str(match.lastgroup)[1:])), match.span()) for match in matches]


def _plain(text: str) -> str:
    return " ".join(without_text_commands(text).casefold().split()).removesuffix(".")
