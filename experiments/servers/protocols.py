"""What each kind of server is sent for one text, and how its reply is read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from experiments.servers.client import Failed
from experiments.settings.server import Server

_MOST_STOPS_OF_OPENAI = 4


class Question(NamedTuple):
    ids: Sequence[int]
    text: str | list[dict[str, Any]]
    """For a server that takes no ids: the prompt, or its messages."""
    sampling: Mapping[str, Any]
    cap: int
    seed: int
    stops: Sequence[str] = ()
    eos_ids: Sequence[int] = ()
    wants_logprobs: bool = False


class Reply(NamedTuple):
    text: str
    finish_reason: str
    tokens: list[int] | None = None
    logprobs: list[float] | None = None
    cost: int | None = None


def request_for(server: Server, asked: Question) -> tuple[str, dict[str, Any]]:
    """The URL and the body. With ids, the server adds no template and no start token of its own."""
    body = {"model": server.name, **asked.sampling, "seed": asked.seed, "stream": False}
    if server.kind == "llama.cpp":  # only its own endpoint gives the ids, and tells a stop string from the model's end
        body |= {"prompt": asked.ids, "n_predict": asked.cap, "stop": asked.stops, "ignore_eos": False}
        body |= {"return_tokens": True, "n_probs": int(asked.wants_logprobs), "post_sampling_probs": False}
        return f"{server.server.removesuffix('/v1')}/completion", body
    if server.kind == "openai":
        body |= {"n": 1} | ({"stop": asked.stops[:_MOST_STOPS_OF_OPENAI]} if asked.stops else {})
        if isinstance(asked.text, list):
            return chat_url(server), body | {"messages": asked.text, "max_completion_tokens": asked.cap}
        return f"{server.server}/completions", body | {"prompt": asked.text, "max_tokens": asked.cap}
    body |= {"prompt": asked.ids, "max_tokens": asked.cap, "min_tokens": 0, "n": 1, "stop": asked.stops}
    body |= {"stop_token_ids": asked.eos_ids, "ignore_eos": False, "skip_special_tokens": False}
    body |= {"return_token_ids": True} | ({"logprobs": 1} if asked.wants_logprobs else {})
    return f"{server.server}/completions", body


def chat_url(server: Server) -> str:
    return f"{server.server}/chat/completions"


def reply_from(server: Server, asked: Question, said: Any) -> Reply:
    """A reply of another form raises one of the errors that the client takes for a broken one."""
    if server.kind == "llama.cpp":
        if said.get("truncated"):
            raise Failed("the server's context is too short for the prompt and max_new_tokens")
        logprobs = [token["logprob"] for token in said.get("completion_probabilities") or ()] or None
        reason = {"eos": "eos", "word": "stop", "limit": "length"}[said["stop_type"]]
        return Reply(_text(said["content"]), reason, said["tokens"], logprobs, said["tokens_predicted"])
    (choice,) = said["choices"]
    if (reason := choice["finish_reason"]) == "abort":
        raise ValueError("the server aborted the request")
    if reason not in ("stop", "length"):
        raise Failed(f"the text ended with the reason {str(reason)[:40]!r}")
    # vLLM and SGLang name the stop string, and give an id or null for the model's own end.
    named = [choice[key] for key in ("stop_reason", "matched_stop") if key in choice]
    if reason == "stop" and not (isinstance(named[0], str) if named else asked.stops):
        reason = "eos"
    logprobs = (choice.get("logprobs") or {}).get("token_logprobs") if asked.wants_logprobs else None
    text = message_of(choice) if "message" in choice else _text(choice["text"])
    tokens = None if server.kind == "openai" else choice.get("token_ids")
    return Reply(text, reason, tokens, logprobs, (said.get("usage") or {}).get("completion_tokens"))


def message_of(choice: Mapping[str, Any]) -> str:
    """A thought that the server has set apart goes before the text again. If no text follows, it stays open."""
    message = choice["message"]
    thought, reply = thought_and_reply(message | {"content": message["content"] or message.get("refusal")})
    if message["content"] is None and not (thought or reply or choice["finish_reason"] == "length"):
        raise ValueError("the reply has no content")
    if not thought:
        return _text(reply)
    return _text(f"<think>{thought}</think>{reply}" if reply else f"<think>{thought}")


def thought_and_reply(message: Mapping[str, Any]) -> tuple[str, str]:
    """Of a message in OpenAI's or Anthropic's form. What is null is empty."""
    thought, reply = message.get("reasoning_content") or message.get("reasoning"), message.get("content") or ""
    thought = thought if isinstance(thought, str) else ""
    if isinstance(reply, list):
        thought += "".join(part["thinking"] for part in reply if part["type"] == "thinking")
        reply = "".join(part["text"] for part in reply if part["type"] == "text")
    return thought, reply


def _text(value: Any) -> str:
    """JSON can hold half of a surrogate pair, which no file can."""
    return str.encode(value, errors="replace").decode()
