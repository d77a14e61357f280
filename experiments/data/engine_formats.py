"""What other engines write, as records with our columns: one for each text, which keeps the fields of its request."""

import ast
import collections
import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from experiments.data.records import Record
from experiments.errors import ExperimentError
from experiments.servers.protocols import thought_and_reply

FAILED = "failed requests"
BATCHES = ("openai-batch", "anthropic-batch")
Dropped = collections.Counter[str]
"""How many requests or texts were left out, by what they were."""
_Texts = Iterator[dict[str, Any]]

_TELLING_KEYS = {
    "anthropic-batch": {"custom_id", "result"},
    "openai-batch": {"custom_id", "response"},
    "vllm": {"request_id", "outputs"},
    "lm-eval": {"doc_id", "resps"},
}
_ANTHROPIC_ENDINGS = {"end_turn": "eos", "max_tokens": "length", "model_context_window_exceeded": "length"}
# lm-evaluation-harness logs a target for every task. These metrics compare a text's answer with it, and these
# fields of a document belong to tasks that check instructions or run tests.
_OF_ANSWERS = {"exact_match", "math_verify", "em", "acc", "accuracy", "contains"}
_OF_REFERENCES = {"bleu", "chrf", "ter", "rouge1", "rouge2", "rougeL", "rougeLsum"}
_OF_CHECKS = {"instruction_id_list", "test_list", "entry_point"}


def recognised(record: Record) -> str | None:
    """The engine that wrote a file with this first record."""
    if "text" in record.fields:
        return None
    if "custom_id" in record.fields and record.fields.keys() & {"body", "params"}:
        raise ExperimentError(f"{record.place} is a request of a batch. Give the file of the batch's output")
    fields = record.fields.keys() | ({"response"} if "error" in record.fields else set())
    return next((name for name, keys in _TELLING_KEYS.items() if keys <= fields), None)


def engine_records(
    name: str, records: Iterable[Record], dropped: Dropped, text_at: str | None = None
) -> Iterator[Record]:
    """`text_at` is a field that takes the place of the texts. Their ids, endings and costs still count."""
    read, seen = _READERS[name], dict[Any, Any]()
    for record in records:
        try:
            texts = list(read(record, dropped, seen))
        except (KeyError, IndexError, TypeError, AttributeError) as error:
            raise ExperimentError(f"{record.place} is not in the format {name} ({error!r})") from None
        if text_at and texts:
            given = record.value(text_at) if record.has(text_at) or texts[0]["text"].rpartition("</think>")[2] else ""
            own = given if isinstance(given, list) else [given]
            texts = [ours | {"text": text} for text, ours in zip(own, itertools.cycle(texts), strict=False)]
        yield from (record._replace(fields={**record.fields, **ours}) for ours in texts)


def _openai_batch(record: Record, dropped: Dropped, seen: dict[Any, Any]) -> _Texts:
    """Of the endpoints for chat completions, completions and responses. The lines come in any order."""
    response = record.fields.get("response") or {}
    if record.fields.get("error") or not response or str(response.get("status_code", 200)) != "200":
        dropped[FAILED] += 1
        return
    body, request = response["body"], _request(record, seen)
    choices = _by_index(body["choices"] if "output" not in body else [_as_choice(body)])
    texts = [_of_message(choice["message"]) if "message" in choice else choice["text"] or "" for choice in choices]
    usage = body.get("usage") or {}
    costs = _shared(usage.get("completion_tokens", usage.get("output_tokens")), texts)
    for choice, text, cost in zip(choices, texts, costs, strict=True):
        if choice.get("finish_reason") == "content_filter":
            dropped["replies that a filter blocked"] += 1
        else:
            yield {"prompt_id": request, "model": body.get("model"), "text": text, **_ending(choice), **cost}


def _as_choice(body: Mapping[str, Any]) -> dict[str, Any]:
    def joined(kind: str, field: str, part_kind: str) -> str:
        parts = (part for item in body["output"] if item["type"] == kind for part in item.get(field) or ())
        return "".join(part["text"] for part in parts if part["type"] == part_kind)

    thought = joined("reasoning", "content", "reasoning_text")  # a summary is not what the model wrote
    reason = (body.get("incomplete_details") or {}).get("reason", "stop").replace("max_output_tokens", "length")
    return {
        "message": {"content": joined("message", "content", "output_text"), "reasoning": thought},
        "finish_reason": reason,
    }


def _anthropic_batch(record: Record, dropped: Dropped, seen: dict[Any, Any]) -> _Texts:
    """The results of a Message Batch. The lines come in any order."""
    if record.fields["result"]["type"] != "succeeded":
        dropped[FAILED] += 1
        return
    message = record.fields["result"]["message"]
    text, ending = _of_message(message), _ANTHROPIC_ENDINGS.get(message.get("stop_reason"), "stop")
    (cost,) = _shared((message.get("usage") or {}).get("output_tokens"), [text])
    yield {
        "prompt_id": _request(record, seen),
        "model": message.get("model"),
        "text": text,
        "finish_reason": ending,
        **cost,
    }


def _request(record: Record, seen: dict[Any, Any]) -> Any:
    request = record.fields["custom_id"]
    if seen.setdefault(request, record.place) != record.place:
        raise ExperimentError(f"{seen[request]} and {record.place} both answer the request {request!r}")
    return request


def _of_message(message: Mapping[str, Any]) -> str:
    """A refusal is empty, and so gives no answer."""
    thought, reply = thought_and_reply(message)
    return f"<think>{thought}</think>{reply}" if thought else reply


def _shared(tokens: int | None, texts: Sequence[str]) -> list[dict[str, int]]:
    """A request's usage is the sum over its texts. Each has a part by its length."""
    if not tokens:
        return [{} for _ in texts]
    ends = list(itertools.accumulate((len(text) or 1 for text in texts), initial=0))
    return [{"cost": tokens * end // ends[-1] - tokens * start // ends[-1]} for start, end in itertools.pairwise(ends)]


def _vllm(record: Record, dropped: Dropped, seen: dict[Any, Any]) -> _Texts:
    """A `RequestOutput`. Its `request_id` counts on from one call to the next, so texts pair by prompt if they can."""
    fields = record.fields
    ours = {"prompt_tokens": fields.get("prompt_token_ids")}
    if not any(map(record.has, ("prompt_id", "custom_id", "prompt"))):
        ours["prompt_id"] = fields["request_id"]
    if not fields["outputs"]:
        dropped[FAILED] += 1
    for output in _by_index(fields["outputs"]):
        if output.get("finish_reason") in ("abort", "error"):
            dropped["texts that were aborted"] += 1
        else:
            yield ours | {"text": output["text"], "tokens": output.get("token_ids"), **_ending(output)}


def _lm_eval(record: Record, dropped: Dropped, seen: dict[Any, Any]) -> _Texts:
    """A line of `--log_samples`. The texts are the model's own, before any filter."""
    document, arguments, replies = (record.fields[key] for key in ("doc_id", "arguments", "resps"))
    first = (
        arguments["gen_args_0"]
        if isinstance(arguments, dict)
        else dict(zip(("arg_0", "arg_1"), arguments[0], strict=False))
    )
    if len(replies) != 1 or isinstance(first.get("arg_1"), str) or not all(isinstance(x, str) for x in replies[0]):
        raise ExperimentError(f"{record.place} is of a task that is scored by likelihood, so it holds no text")
    if document in seen:
        if seen[document] != replies:
            raise ExperimentError(
                f"{record.place} has other texts for document {document}. Give each task its own file"
            )
        dropped["repeats of a document under another filter"] += 1
        return
    seen[document], prompt = replies, first["arg_0"]
    if isinstance(prompt, list):  # a conversation for an API, which is logged as JSON inside a list
        prompt = (
            prompt[0] if len(prompt) == 1 and isinstance(prompt[0], str) else json.dumps(prompt, ensure_ascii=False)
        )
    for text in replies[0]:
        yield {"prompt_id": document, "prompt": prompt, "text": text, **_truth(record.fields)}


def _truth(fields: Mapping[str, Any]) -> dict[str, Any]:
    """What a logged `target` is good for. A list of aliases is logged as Python prints it."""
    target, document = fields.get("target"), fields.get("doc") or {}
    is_field_names = isinstance(document.get("answer"), dict) and target == ",".join(document["answer"])  # as in DROP
    metrics = set(fields.get("metrics") or _OF_REFERENCES & fields.keys())
    if (
        is_field_names
        or _OF_CHECKS & document.keys()
        or any(name.startswith(("pass", "prompt_level")) for name in fields)
    ):
        return {}
    if isinstance(target, str) and target.startswith(("['", '["')):
        with contextlib.suppress(ValueError, SyntaxError):
            target = ast.literal_eval(target)
    is_answer = not metrics or bool(_OF_ANSWERS & (metrics | fields.keys()))
    return {"answer": target if is_answer else None, "reference": target}


def _by_index(outputs: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    return sorted(outputs, key=lambda output: output.get("index", 0))


def _ending(output: Mapping[str, Any]) -> dict[str, Any]:
    """`stop` stands for the end of the text too. vLLM tells the two apart, with a null `stop_reason`."""
    is_eos = output.get("finish_reason") == "stop" and output.get("stop_reason", "") is None
    return {"finish_reason": "eos" if is_eos else output.get("finish_reason")}


_READERS: dict[str, Callable[[Record, Dropped, dict[Any, Any]], _Texts]] = {
    "openai-batch": _openai_batch,
    "anthropic-batch": _anthropic_batch,
    "vllm": _vllm,
    "lm-eval": _lm_eval,
}
ENGINES = tuple(_READERS)
