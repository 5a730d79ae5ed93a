"""Ask any OpenAI-compatible endpoint. The `openai` package retries, and honours Retry-After.

Each request runs in an event loop of its own, because a blocking one could not be cancelled.
"""

import asyncio
import json
import os
import re
import ssl
import time
from contextlib import suppress
from dataclasses import replace
from threading import Event
from typing import Any

from arckit.chat import POLL_SECONDS, Cancelled, NoReply, Reply, Request, TooLong, history
from arckit.chat.identity import endpoint_identity
from arckit.config import PromptingConfig
from arckit.support.errors import InputError, Refused

try:
    import openai
except ImportError:
    raise InputError("an endpoint needs the package openai: pip install '.[prompting]'") from None

# Servers have no common codes for these troubles, so we go by their words.
_OVER_CONTEXT = re.compile(r"(?i)context[ _](length|size|window|limit)|too many tokens")
_REPLY_LIMIT = re.compile(r"(?i)max_\w*tokens|completion|output tokens")
_TOO_MANY = re.compile(r"(?i)too (large|high|big)|at most|less than|exceed|must be <")
_NO_CREDIT = "insufficient_quota"

_INVALID = (400, 422, 500)  # the last is what a chat template's own error often becomes
_SHORTEST_REPLY = 256  # tokens; a reply is not limited to fewer for the prompt's sake
_SHORTEST_KEY = 8  # characters; a stand-in for a key, such as "x", would match by chance
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)  # on reading unexpected JSON


class RemoteClient:
    def __init__(self, model: str, config: PromptingConfig, cancelled: Event) -> None:
        self.model = model
        self.config = config
        self.description = {"backend": "openai"}
        self._cancelled = cancelled
        self._key = os.environ.get(config.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{config.key_variable}: the key has characters that no key has")
        self._refused: frozenset[str] = frozenset()  # what this server has turned out not to take
        self._has_answered = False

    def identify(self) -> object:
        return endpoint_identity(self.model, self.config)

    def ask(self, request: Request) -> Reply:
        try:
            completion = asyncio.run(self._complete_unless_cancelled(request))
            reply = self._read(completion.model_dump(warnings=False))
            self._has_answered = True
            return reply
        except openai.APIError as error:
            failure = self._explain(error, request)
        except _MALFORMED:
            failure = NoReply(f"{self.config.endpoint}: the response is not a chat completion")
        raise failure  # outside the handlers, so that no traceback shows what the server echoed

    async def _complete_unless_cancelled(self, request: Request) -> Any:
        completion = asyncio.create_task(self._complete(request))
        while not completion.done():
            if self._cancelled.is_set():
                raise Cancelled  # the event loop cancels the task as it ends
            await asyncio.wait([completion], timeout=POLL_SECONDS)
        return completion.result()

    async def _complete(self, request: Request) -> Any:
        """Send the request, and change it for as long as the server says what it cannot take."""
        reply_limit = self.config.max_reply_tokens
        restart_deadline = time.monotonic() + self.config.server_seconds
        while True:
            refused = self._refused  # other threads add to it meanwhile
            body = self._body(request, reply_limit, refused)
            try:
                return await self._send(body)
            except openai.APIError as error:
                if self.config.server and _is_down(error) and time.monotonic() < restart_deadline:
                    await asyncio.sleep(1)  # the run is starting its server again
                elif _is_over_a_limit(error):
                    blames_reply = _REPLY_LIMIT.search(error.message)
                    if not blames_reply or reply_limit // 2 < _SHORTEST_REPLY:
                        raise
                    reply_limit //= 2
                else:
                    part = _blamed_part(error, body)
                    may_blame_calls = part == "tools" or (not part and _status(error) in _INVALID)
                    if may_blame_calls and _has_calls(request):
                        as_text = list(map(history.without_tool_turn, request.messages))
                        request = replace(request, messages=as_text)
                    elif part and part not in refused:
                        self._refused |= {part}
                    else:
                        raise

    async def _send(self, body: dict[str, Any]) -> Any:
        # Loading the certificates takes longer than a local server does, and it needs none.
        is_local = self.config.endpoint.startswith(("http://127.0.0.1:", "http://localhost:"))
        connection = openai.DefaultAsyncHttpxClient(
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_local else True,
            event_hooks={"response": [_mend_status]},
            trust_env=not self.config.server,  # no proxy lies between us and our own server
        )
        async with openai.AsyncOpenAI(
            base_url=self.config.endpoint,
            api_key=self._key or "none",  # local servers take any
            timeout=self.config.timeout_seconds,
            max_retries=self.config.retries,
            http_client=connection,
        ) as client:
            return await client.chat.completions.create(**body)

    def _body(self, request: Request, reply_limit: int, refused: frozenset[str]) -> dict[str, Any]:
        messages = list(map(history.without_blank_text, request.messages))
        if "system" in refused:
            messages = history.without_system_turn(messages)
        if "reasoning" in refused:
            messages = list(map(history.without_reasoning, messages))
        body: dict[str, Any] = {"model": self.model, "messages": messages}
        # Reasoning models have a fixed temperature, and another name for the limit.
        if "temperature" not in refused:
            body["temperature"] = self.config.temperature
        limit_name = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
        body[limit_name] = reply_limit
        if request.tools and "tools" not in refused:
            body["tools"] = request.tools
        return body

    def _read(self, completion: dict[str, Any]) -> Reply:
        choice = completion["choices"][0]
        # A reply that is cut off may end in half of a surrogate pair, which cannot be sent back.
        written = json.dumps(choice["message"], ensure_ascii=False).encode(errors="replace")
        message = json.loads(self._without_key(written.decode()))
        text = message.get("content") or ""
        if isinstance(text, list):
            text = "".join(part.get("text") or "" for part in text if part.get("type") == "text")
        reasoning = {name: message[name] for name in history.REASONING if message.get(name)}
        tool_calls = [dict(call) for call in message.get("tool_calls") or ()]
        cut_off = choice["finish_reason"] == "length"
        if not (text.strip() or tool_calls or cut_off):  # the server took all of it for reasoning
            text = next((value for value in reasoning.values() if isinstance(value, str)), text)
        usage = completion.get("usage") or {}
        return Reply(
            text,
            cut_off=cut_off,
            prompt_tokens=int(usage.get("prompt_tokens") or 0),
            reply_tokens=int(usage.get("completion_tokens") or 0),
            reasoning=reasoning,
            tool_calls=tool_calls,
        )

    def _explain(self, error: openai.APIError, request: Request) -> Exception:
        """Return `Refused` if no other request would fare better, and otherwise `NoReply`."""
        config = self.config
        url = config.endpoint
        status = _status(error)
        said = " ".join(self._without_key(error.message).split())[:300]
        if status in (401, 403):
            state = "was refused" if self._key else "is not set"
            return Refused(f"{url}: the key in {config.key_variable} {state} ({status})")

        # A gateway's "took too long" is a 5xx, and another try may well pass.
        is_too_long = _OVER_CONTEXT.search(error.message) or (status == 400 and "too long" in said)
        if status == 413 or (is_too_long and status != 429):
            advice = "; lower prompting.max_reply_tokens" if _REPLY_LIMIT.search(said) else ""
            return TooLong(f"the prompt is over the model's context limit ({said}){advice}")

        has_no_credit = status == 402 or _NO_CREDIT in str(error.body)
        # If the cache gave the earlier replies, the first request that is sent is a follow-up.
        is_first_contact = not self._has_answered and not request.is_follow_up
        is_unknown_model = status == 404 or (status == 400 and is_first_contact)
        if has_no_credit or is_unknown_model:
            return Refused(f"{url}: refuses requests for the model {self.model} ({said})")
        if isinstance(error, openai.APITimeoutError):
            advice = "raise prompting.timeout_seconds"
            return NoReply(f"{url}: timed out after {config.timeout_seconds:g} s; {advice}")
        if status is None and not self._has_answered and not config.server:
            return Refused(f"{url}: cannot connect; is the server running?")
        return NoReply(f"{url}: {said}")

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_KEY else text


def _has_calls(request: Request) -> bool:
    return any("tool_calls" in message for message in request.messages)


def _status(error: openai.APIError) -> int | None:
    """Return the HTTP status, or None if no response came."""
    return getattr(error, "status_code", None)


def _is_down(error: openai.APIError) -> bool:
    return _status(error) in (None, 503) and not isinstance(error, openai.APITimeoutError)


def _is_over_a_limit(error: openai.APIError) -> bool:
    if _status(error) == 429:  # a limit on the rate says nothing about this request
        return False
    return bool(_OVER_CONTEXT.search(error.message) or _TOO_MANY.search(error.message))


def _blamed_part(error: openai.APIError, body: dict[str, Any]) -> str | None:
    """Return the part of the request that the server refuses, in `param` or in words."""
    status = _status(error)
    said = f"{error.param} {error.message}".lower()
    if "tools" in body and "tool" in said and status in (400, 404, 422, 500, 501):
        return "tools"
    if status not in (400, 422):
        return None
    messages = body["messages"]
    was_sent = {
        "temperature": "temperature" in body,
        "max_tokens": "max_tokens" in body,
        "reasoning": any(name in message for message in messages for name in history.REASONING),
        "system": messages[0]["role"] == "system",
    }
    return next((part for part in was_sent if was_sent[part] and part in said), None)


async def _mend_status(response: Any) -> None:
    """Make the package retry a failure inside a success, but not an account without credit."""
    if response.status_code == 200:
        with suppress(*_MALFORMED):
            response.status_code = _true_status(json.loads(await response.aread()))
    if response.status_code == 429 and _NO_CREDIT.encode() in await response.aread():
        response.headers["x-should-retry"] = "false"


def _true_status(body: Any) -> int:
    error = body.get("error")
    if not error and body["choices"][0]["finish_reason"] != "error":
        return 200
    code = str(error.get("code")) if isinstance(error, dict) else ""
    return int(code) if re.fullmatch(r"[45]\d\d", code) else 502
