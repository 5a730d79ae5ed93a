"""Any OpenAI-compatible endpoint. The `openai` package retries, and honours Retry-After."""

import json
import os
import re
import time
from contextlib import suppress
from typing import Any

from arckit.chat import NoReply, Reply, Request, TooLong, without_system_turn
from arckit.config import PromptingConfig
from arckit.support.errors import InputError, Refused

try:
    import openai
except ImportError:
    raise InputError("an endpoint needs the package openai: pip install '.[prompting]'") from None

_TOO_LONG = re.compile(r"(?i)context[ _](length|size|window|limit)|too many tokens")
_LIMIT = re.compile(r"(?i)max_\w*tokens|completion|output tokens")
_TOO_MANY = re.compile(r"(?i)too (large|high|big)|at most|less than|exceed|must be <")
_NO_CREDIT = "insufficient_quota"
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_SHORTEST = 256  # tokens; a reply is not limited to fewer for the prompt's sake


class RemoteClient:
    def __init__(self, model: str, config: PromptingConfig) -> None:
        self.model, self.config = model, config
        self.description = {"backend": "openai"}
        self.identity = config.server or config.endpoint, model  # our own server's port varies
        self._key = os.environ.get(config.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{config.key_variable}: the key has characters that no key has")
        self._client = openai.OpenAI(
            base_url=config.endpoint,
            api_key=self._key or "none",  # local servers take any
            timeout=config.timeout_seconds,
            max_retries=config.retries,
            http_client=openai.DefaultHttpxClient(
                event_hooks={"response": [_mend_status]}, trust_env=not config.server
            ),
        )
        self._refused: frozenset[str] = frozenset()  # what this server has turned out not to take
        self._has_answered = False

    def ask(self, request: Request) -> Reply:
        try:
            reply = self._read(self._complete(request).model_dump(warnings=False))
            self._has_answered = True
            return reply
        except openai.APIError as error:
            failure = self._explain(error)
        except (AttributeError, LookupError, TypeError, ValueError):
            failure = NoReply(f"{self.config.endpoint}: the response is not a chat completion")
        raise failure  # outside the handlers, so that no traceback shows what the server echoed

    def _read(self, completion: dict[str, Any]) -> Reply:
        choice, usage = completion["choices"][0], completion.get("usage") or {}
        message = json.loads(self._without_key(json.dumps(choice["message"])))
        text, cut_off = message.get("content") or "", choice["finish_reason"] == "length"
        if isinstance(text, list):
            text = "".join(part.get("text") or "" for part in text if part.get("type") == "text")
        reasoning = {name: message[name] for name in _REASONING if message.get(name)}
        calls = message.get("tool_calls") or []
        if not (text.strip() or calls or cut_off):  # the server took all of it for reasoning
            text = next((x for x in reasoning.values() if isinstance(x, str)), text)
        tokens = (int(usage.get(key) or 0) for key in ("prompt_tokens", "completion_tokens"))
        return Reply(text, cut_off, next(tokens), next(tokens), False, reasoning, calls)

    def _complete(self, request: Request) -> Any:
        limit = self.config.max_reply_tokens
        patience = time.monotonic() + self.config.server_seconds
        while True:
            body = self._body(request, limit, refused := self._refused)
            try:
                return self._client.chat.completions.create(**body)
            except openai.APIError as error:
                status, said = getattr(error, "status_code", None), error.message
                is_down = status in (None, 503) and not isinstance(error, openai.APITimeoutError)
                is_over = status != 429 and (_TOO_LONG.search(said) or _TOO_MANY.search(said))
                if is_down and self.config.server and time.monotonic() < patience:
                    time.sleep(1)  # the run is starting it again
                elif is_over and _LIMIT.search(said) and limit >= 2 * _SHORTEST:
                    limit //= 2
                elif not is_over and (option := _blamed(error, body)) and option not in refused:
                    self._refused |= {option}
                else:
                    raise

    def _body(self, request: Request, limit: int, refused: frozenset[str]) -> dict[str, Any]:
        """Reasoning models have another name for the limit, and a fixed temperature."""
        messages = (
            without_system_turn(request.messages) if "system" in refused else request.messages
        )
        if "reasoning" in refused:
            messages = [{k: x for k, x in each.items() if k not in _REASONING} for each in messages]
        options: dict[str, Any] = {"temperature": self.config.temperature}
        options |= {"tools": request.tools} if request.tools else {}
        options["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = limit
        kept = {name: value for name, value in options.items() if name not in refused}
        return {"model": self.model, "messages": messages, **kept}

    def _explain(self, error: openai.APIError) -> Exception:
        status, config, url = getattr(error, "status_code", None), self.config, self.config.endpoint
        said = " ".join(self._without_key(error.message).split())[:300]
        if status in (401, 403):
            state = "was refused" if self._key else "is not set"
            return Refused(f"{url}: the key in {config.key_variable} {state} ({status})")
        # A gateway's "took too long" is a 5xx, and another try may well pass.
        is_long = _TOO_LONG.search(error.message) or (status == 400 and "too long" in said)
        if status == 413 or (is_long and status != 429):
            advice = "; lower prompting.max_reply_tokens" if _LIMIT.search(said) else ""
            return TooLong(f"the prompt is over the model's context limit ({said}){advice}")
        if (
            status in (402, 404)
            or _NO_CREDIT in str(error.body)
            or (status == 400 and not self._has_answered)
        ):
            return Refused(f"{url}: refuses requests for the model {self.model} ({said})")
        if isinstance(error, openai.APITimeoutError):
            said = f"timed out after {config.timeout_seconds:g} s; raise prompting.timeout_seconds"
        elif status is None and not self._has_answered and not config.server:
            return Refused(f"{url}: cannot connect; is the server running?")
        return NoReply(f"{url}: {said}")

    def _without_key(self, text: str) -> str:
        # A short stand-in for a key, such as "x", would match by chance.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _blamed(error: openai.APIError, body: dict[str, Any]) -> str | None:
    """The part of the request that the server refuses, in `param` or in words."""
    status, said = getattr(error, "status_code", None), f"{error.param} {error.message}".lower()
    if "tools" in body and status in (400, 404, 422, 500, 501) and "tool" in said:
        return "tools"
    sent = {*body, body["messages"][0]["role"]}
    sent |= {"reasoning" for message in body["messages"] if message.keys() & set(_REASONING)}
    names = ("temperature", "max_tokens", "reasoning", "system") if status in (400, 422) else ()
    return next((name for name in names if name in sent and name in said), None)


def _mend_status(response: Any) -> None:
    """So that the package retries a failure inside a success, and not an empty account."""
    if response.status_code == 429 and _NO_CREDIT.encode() in response.read():
        response.headers["x-should-retry"] = "false"
    elif response.status_code == 200:
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            body = json.loads(response.read())
            if (error := body.get("error")) or body["choices"][0]["finish_reason"] == "error":
                code = str(error.get("code")) if isinstance(error, dict) else ""
                response.status_code = int(code) if re.fullmatch(r"[45]\d\d", code) else 502
                _mend_status(response)
