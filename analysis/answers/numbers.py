"""The one reader of numbers. It reads a number whole or not at all, and spells each value in one way.

A numeral is taken as far as its digits go, and has a value only if all of it is well formed. It is *whole* unless what
stands beside it makes it a part of something else: of a sum, a range, a list, a formula or a denial.
"""

import decimal
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import regex

from analysis.answers.spans import Span
from analysis.answers.typography import MARK, plain

_LONGEST = 1000  # a model that loops can write more digits than Python converts
_SCALES = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12}
_SCALES |= {"百": 2, "千": 3, "万": 4, "萬": 4, "만": 4, "亿": 8, "億": 8, "억": 8}
_SCALE = r"(?i:hundred|thousand|lakh|million|crore|billion|trillion)s?\b|[百千](?![克米瓦帕卡分])|[万萬만亿億억]"
_WORD = (
    r"(?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    r"|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|half)\b"
)
_PARTS = r"(?:halves|thirds?|(?:four|fif|six|seven|eigh|nin|ten|hundred|thousand)ths)\b"
_LETTER = r"[\p{Latin}\p{Greek}\p{Cyrillic}]"
_UNIT = (
    r"(?:[kcmdnμµ]?m|kms|kgs|[kmμµ]?g|[mcd]?[lL]|[mn]?s|secs?|mins?|h|hrs?|yrs?|ft|in|yd|mi|mph|kph|kmh|lbs?|oz|gal|k?cal|k?Wh?"
    r"|[kMG]?Hz|[kKMGT]B|k?J|k?Pa|[NVCF]|mol|[ap]m|[AP]M|st|nd|rd|th|(?:unit|inche|meter|metre|mile)s|feet)"
)
_TIMES, _DASH = "\N{MULTIPLICATION SIGN}", "\N{EM DASH}"
_GAP = rf"[ {MARK}]{{0,6}}"
_BRACED = r"\{(?:[^{}]|\{[^{}]{0,99}\}){0,99}+\}"
_DIGITS = r"(?:\d++(?:(?:[.,'_]|\ (?=\d{3}(?![\d/])))\d++)*+|(?<![\w.)])\.\d++)"
_EXPONENT = r"(?:\{\ ?[-+]?\d++\ ?\}|\([-+]?\d++\)|[-+]?\d++(?![.,]\d))"

_NUMERAL = regex.compile(
    rf"""
    (?P<aside>
        (?<=(?<!{_LETTER}){_UNIT}{MARK}?) (?:\^(?:\{{-?\d\}}|-?\d) | (?<=m|ft)[23]) (?!\d)   # m^2
        | (?<={_LETTER}) _ (?:\d++|{_BRACED})                                          # x_2
        | \b \p{{Lu}}{{1,4}} \d++ (?:\p{{Lu}}\p{{Ll}}?\d*+)*+ \b (?![.,]\d)            # H2O
        | (?<=\d[^.]{{0,30}},\ not{_GAP}) {_DIGITS}                                     # 2 pages, not 10
    )
    | (?<=(?:\bis|\bare|[=:]){_GAP}) (?P<spelled>(?i:{_WORD}(?:[- ](?:and\ )?{_WORD}){{0,9}}))
      (?=(?:\ [a-z]+)?{_GAP}(?:[.!]|$))
    | (?:
        (?P<minus>
            (?<!{_LETTER}|[-\d)\]}}%°]) - {MARK}? | (?<=[=({MARK}]\ ?) -\ {MARK}?
            | (?i:\bnegative\ |(?<=(?:^|\bis|\bwas|[=:]){_GAP})minus\ ) {MARK}? | [负負]
        )
        | (?<=(?:^|\bis|\bof|[=:(]){_GAP}) \+ {MARK}?
      )?
      (?:
        (?:(?P<whole>{_DIGITS})\ ?)? \\frac\ ?(?P<above>{_BRACED}|\d)\ ?(?P<below>{_BRACED}|\d)
        | (?P<whole>{_DIGITS})\ (?:and\ )?(?P<above>\d++)/(?P<below>{_DIGITS})
        | (?P<digits>{_DIGITS})
          (?: /(?P<divisor>{_DIGITS})
            | (?: [eE](?=[-+]?\d) | \ ?[{_TIMES}x*]\ ?10\^ ) (?P<tens>{_EXPONENT})
            | \^(?P<power>{_EXPONENT})
          )?
      )
      (?:{_GAP}-?(?P<scale>{_SCALE})){{0,3}}
    """,
    regex.VERBOSE,
)
_GROUPED = regex.compile(
    r"""
    (?P<whole>\d*) (?:\.(?P<part>\d+(?:\ \d{3})*))?
    | (?P<whole>[1-9]\d{0,2} (?P<by>[,'_ ])\d{3} (?:(?P=by)\d{3})* | [1-9]\d?(?:,\d\d)+,\d{3}) (?:\.(?P<part>\d+))?
    | (?P<whole>[1-9]\d{0,2} (?P<by>[.' ])\d{3} (?:(?P=by)\d{3})*) (?:,(?P<part>\d+))?
    """,
    regex.VERBOSE,
)
_NUMBER_BEFORE = rf"(?:(?:\d|\{{[^{{}}]{{1,20}}\}})[%°]?|{_SCALE}){_GAP}"
_CONTINUES = regex.compile(
    rf"""(?<=
        {_NUMBER_BEFORE} | \d[)\]'"]|\d'\ | \d[.,:] | \d\ :{_GAP} | {_LETTER} | {_DASH}{MARK}? | \d{_GAP}[点點又]
        | (?:[+{_TIMES}÷/^_√π±∓<>≤≥≠{{]|\\[a-zA-Z]+|\S.?\*|\S\ ?-|^\ *--?(?!\ ))  {_GAP} [(\[]{{0,3}} {_GAP}
        | (?:{_LETTER}|[\d)])\( {_GAP} | [\[(]\S{{1,20}},{_GAP} | 分之 | 根号 | 不是
        | {_NUMBER_BEFORE} \)? (?i:,?\ ?(?:and|or)|to|through|x|times|over|of|out\ of|by|point|&|和|或|到|至) {_GAP}
        | \d{_GAP},{_GAP}\d+{_GAP},{_GAP} | =[^=]{{1,30}}\d{_GAP}(?:,|and|or){_GAP}\w(?:_\S{{1,3}})?\ ?={_GAP}
        | (?i:\b(?:not|never|sqrt|sin|cos|tan|log|ln|plus|minus|twice|(?:divided|multiplied)\ by|power(?:\ of)?
                |(?:root|half|third|quarter|square|cube|factorial|reciprocal)\ of)|n't)
          (?:\ be|\ equal(?:\ to)?)? {_GAP} \(?
    )""",
    regex.VERBOSE,
)
_GOES_ON = regex.compile(
    rf"""
    (?!{_UNIT}(?!{_LETTER})){_LETTER} | [(_\p{{M}}半] | [.,:]\d | (?<=\.\d+)\.\.\. | [)\]]?!(?:{MARK}|!*[)}}/^=])
    | (?<={MARK}[\d.,]+)m\b | [)\]}}%]{{0,3}} {_GAP}
      (?: [+{_TIMES}÷^√π±∓*<>≤≥≠] | \\(?!end\b|checkmark|blacksquare|square)[a-zA-Z] | \d | ={_GAP}$
        | [-/{_DASH}] {_GAP} (?:$|[\d(\\]|(?![hsmgldLaI]){_LETTER}\b)
        | (?:[bcefijknp-rt-z]|[MB]|bn|mn|mil|[mM]io|Mrd|[mM]ill?i(?:on|ard)\w+|millones|pi)\b(?![-'.]\w)
        | (?:squared|cubed|factorial|to\ the\ (?:power|\w+\ power)|(?:degrees\ |°\ ?[CF]?\ )?below\ zero|{_PARTS})
        | (?:and\ (?:a|{_WORD})[- ](?:half|quarters?|{_PARTS}) | (?:point|or|to|plus|minus|times|over)\ {_WORD})
      )
    """,
    regex.VERBOSE,
)
# A comma between two numbers makes a list of them, unless a clause follows it.
_LISTED = regex.compile(rf"(?<={_NUMBER_BEFORE}[,;]{_GAP})")
_CLAUSE = regex.compile(rf"%?{_GAP}\w+\ \w|\ ?\p{{Han}}")
_LARGER_UNIT = regex.compile(
    rf"(?i)(?<=\d{_GAP}(?:(?:year|week|day|hour|hr|minute|min|dollar|euro|pound|lb|meter|metre)s?|feet|foot|ft|h|kg|k?m"
    rf"|°|小时|元)\.?,?{_GAP}(?:and)?{_GAP})"
)
_SMALLER_UNIT = regex.compile(
    rf"(?i){_GAP}(?:(?:(?:month|day|hour|minute|min|second|sec|cent|ounce|centimet..)s?|inch(?:es)?|in|oz|c?m|g|s)\b"
    r"|['分角])"
)
_ALONE = regex.compile(rf"{_GAP}(?P<numeral>.*?)[ {MARK}]*\.?[ {MARK}]*", regex.DOTALL)


class Numeral(NamedTuple):
    span: Span
    value: Fraction | None
    """None if it is not well formed, or could mean several things, like `2,5`."""
    is_whole: bool

    @property
    def spelling(self) -> str | None:
        """Of the number that it gives, if it gives one."""
        return spelled(self.value) if self.is_whole and self.value is not None else None


def numerals(text: str) -> Iterator[Numeral]:
    """From the last to the first. The digits of a name or a unit, as in `H2O` and `m^2`, are none."""
    end = len(text)
    while end > 0:
        start = text.rfind("\n", 0, end) + 1
        line = plain(text[start:end])
        for match in reversed([match for match in _NUMERAL.finditer(line.text) if not match["aside"]]):
            first, last = line.source(*match.span())
            yield Numeral((start + first, start + last), _value(match), _is_whole(line.text, *match.span()))
        end = start - 1


def rational(text: str) -> Fraction | None:
    """The value of a text that is one number, and at most a currency, emphasis and a full stop besides."""
    if len(text) > 2 * _LONGEST:
        return None
    match = _NUMERAL.fullmatch(_ALONE.fullmatch(plain(text.strip()).text)["numeral"])
    return _value(match) if match else None


def spelled(value: Fraction) -> str:
    """As a decimal if that ends, and else as a fraction in lowest terms."""
    if pow(10, value.denominator.bit_length(), value.denominator):
        return str(value)
    exactly = decimal.Context(prec=value.numerator.bit_length() + value.denominator.bit_length())
    return f"{exactly.divide(value.numerator, value.denominator):f}"


def _is_whole(line: str, start: int, end: int) -> bool:
    return not (
        _CONTINUES.match(line, start)
        or _GOES_ON.match(line, end)
        or (_LISTED.match(line, start) and not _CLAUSE.match(line, end))
        or (_LARGER_UNIT.match(line, start) and _SMALLER_UNIT.match(line, end))
    )


def _value(match: "regex.Match[str]") -> Fraction | None:
    if match["aside"] or match["spelled"] or len(match[0]) > _LONGEST:
        return None
    if match["above"]:
        above, below = (rational(match[part].removeprefix("{").removesuffix("}")) for part in ("above", "below"))
        whole = _decimal(match["whole"] or "0")
        if above is None or not below or whole is None:
            return None
        if match["whole"] and not (whole.denominator == 1 and 0 < above < below):  # a product, and no mixed number
            return None
        value = whole + above / below
    else:
        digits, divisor = _decimal(match["digits"]), _decimal(match["divisor"] or "1")
        tens, power = int((match["tens"] or "0").strip("{}() ")), int((match["power"] or "1").strip("{}() "))
        if digits is None or not divisor or (power <= 0 and not digits):
            return None
        if abs(power) * len(match["digits"]) + abs(tens) > _LONGEST:
            return None
        value = (digits / divisor) ** power * Fraction(10) ** tens
    value *= math.prod(10 ** _SCALES[scale.lower().removesuffix("s")] for scale in match.captures("scale"))
    return -value if match["minus"] else value


def _decimal(digits: str) -> Fraction | None:
    """A lone comma separates thousands, and a lone full stop the decimals."""
    if not (match := _GROUPED.fullmatch(digits)):
        return None
    whole, part = (regex.sub(r"\D", "", match[name] or "") for name in ("whole", "part"))
    return Fraction(int(whole + part), 10 ** len(part))
