"""`builtin:python-docs`: human prose that every Python installation already has."""

import re
from collections.abc import Iterator
from pydoc_data.topics import topics  # type: ignore[import-not-found,unused-ignore]

# Long enough for a prompt of 40 tokens and a continuation of about 100.
_PASSAGE_WORDS = 100


def python_docs() -> Iterator[str]:
    """Passages of the language reference, without its code, tables, headings and repeated paragraphs."""
    seen = set()
    passage: list[str] = []
    for _, topic in sorted(topics.items()):
        for block in re.split(r"\n\s*\n", topic):
            paragraph = " ".join(block.split())
            if not _is_prose(block, paragraph) or paragraph in seen:
                continue
            seen.add(paragraph)
            passage.append(paragraph)
            if len((text := "\n\n".join(passage)).split()) >= _PASSAGE_WORDS:
                yield text
                passage = []


def _is_prose(block: str, paragraph: str) -> bool:
    """Prose starts with a capital, ends a sentence, and keeps one margin."""
    margins = {len(line) - len(line.lstrip()) for line in block.strip("\n").splitlines()}
    sentences = paragraph[:1].isupper() and paragraph.endswith((".", ".)"))
    return sentences and len(margins) == 1 and not re.search(r"::=|>>>|[-=*~]{4}|^\w+ (in|since) version", paragraph)
