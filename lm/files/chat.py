"""Renders a checkpoint's own chat template, in a sandbox, as transformers' `apply_chat_template` does."""

import datetime
import json
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lm.errors import ModelError
from lm.files.hub import ModelFiles
from lm.files.tokenizer_settings import TokenizerSettings

_END_OF_PREFILL = "\0decodelab\0"


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and adds nothing to it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class ChatTemplate:
    def __init__(self, files: ModelFiles) -> None:
        self._model = files.name
        self._special_tokens = TokenizerSettings(files).special_tokens
        source = files.settings("tokenizer_config.json").values.get("chat_template")
        if (path := files.path("chat_template.jinja")).exists():
            source = path.read_text(encoding="utf-8")
        elif isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        if not source:
            raise ModelError(f"model {files.name!r} has no chat template. Use a chat model, or turn chat off")
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, "jinja2.ext.loopcontrols"]
        )
        # Jinja's own filter escapes HTML and sorts keys.
        sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
        try:
            self._template = sandbox.from_string(source, globals={"raise_exception": _refuse})
        except jinja2.TemplateError as error:
            raise ModelError(f"the chat template of {files.name!r} is not valid: {error}") from None

    def render(
        self,
        message: str | Sequence[Mapping[str, Any]],
        *,
        system: str | None = None,
        prefill: str = "",
        options: Mapping[str, Any] | None = None,
        now: datetime.datetime | None = None,
    ) -> str:
        """The text from which the assistant answers `message`, or a conversation, or goes on from `prefill`.

        It holds its own special tokens, so encode it without adding any. `options` are the template's variables,
        and `now` is the time for a template that writes the date.
        """
        messages = [{"role": "user", "content": message}] if isinstance(message, str) else list(map(dict, message))
        if system is not None:
            messages.insert(0, {"role": "system", "content": system})
        variables = {"tools": None, "documents": None, **self._special_tokens, **(options or {})}
        variables["strftime_now"] = (now or datetime.datetime.now()).strftime
        opening = self._render(variables, messages, add_generation_prompt=True)
        if not prefill:
            return opening
        begun = {"role": "assistant", "content": f"{prefill}{_END_OF_PREFILL} "}
        continued, marker, rest = self._render(variables, [*messages, begun], False).rpartition(_END_OF_PREFILL)
        before, has_prefill, _ = continued.rpartition(prefill.strip() or _END_OF_PREFILL)
        if marker and has_prefill and continued.startswith(opening.rstrip()) and opening.startswith(before.rstrip()):
            # A template that trimmed the space after the marker would have trimmed the prefill's own.
            return continued if rest.startswith(" ") else continued.rstrip()
        # This template writes a finished turn unlike one that is yet to come: without the opening of a thought, say, or
        # with an empty thought. Only the space that it puts before a reply is taken from it.
        has_space = continued.removesuffix(prefill).endswith(f"{opening[-1:]} ") and not opening[-1:].isspace()
        return f"{opening} {prefill}" if has_space else opening + prefill

    def _render(self, variables: dict[str, Any], messages: list[dict[str, Any]], add_generation_prompt: bool) -> str:
        try:
            return self._template.render(variables, messages=messages, add_generation_prompt=add_generation_prompt)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise ModelError(f"the chat template of {self._model!r} refuses the conversation: {error}") from None


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
