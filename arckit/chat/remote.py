"""Any OpenAI-compatible endpoint. The `openai` package retries, and honours Retry-After."""

import os
import re
from typing import Any

from arckit.chat import Messages, NoReply, Reply, TooLong
from arckit.config import PromptingConfig
from arckit.support.errors import InputError, Refused

try:
    import openai
except ImportError:
    raise InputError("an endpoint needs the package openai: pip install '.[prompting]'") from None

_TOO_LONG = re.compile(r"(?i)context[ _](length|size|window|limit)|too many tokens")


class RemoteClient:
    def __init__(self, model: str, config: PromptingConfig) -> None:
        self.model, self.config = model, config
        self.description, self.identity = {"backend": "openai"}, (config.endpoint, model)
        self._key = os.environ.get(config.key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{config.key_variable}: the key has characters that no key has")
        self._client = openai.OpenAI(
            base_url=config.endpoint,
            api_key=self._key or "none",  # local servers take any
            timeout=config.timeout_seconds,
            max_retries=config.retries,
        )
        self._options = {"temperature": config.temperature, "max_tokens": config.max_reply_tokens}
        self._has_answered = False

    def ask(self, messages: Messages) -> Reply:
        try:
            completion = self._complete(messages, self._options)
            self._has_answered, choice, usage = True, completion.choices[0], completion.usage
            tokens = (usage.prompt_tokens or 0, usage.completion_tokens or 0) if usage else (0, 0)
            text = self._without_key(choice.message.content or "")
            return Reply(text, choice.finish_reason == "length", int(tokens[0]), int(tokens[1]))
        except openai.APIError as error:
            failure = self._explain(error)
        except (AttributeError, LookupError, TypeError, ValueError):
            failure = NoReply(f"{self.config.endpoint}: the response is not a chat completion")
        raise failure  # outside the handlers, so that no traceback shows what the server echoed

    def _complete(self, messages: Any, options: dict[str, Any]) -> Any:
        create = self._client.chat.completions.create
        try:
            return create(model=self.model, messages=messages, **options)
        except openai.BadRequestError as error:
            # Reasoning models have another name for the limit, and a fixed temperature.
            if error.param not in options or _TOO_LONG.search(error.message):
                raise
            others = {name: value for name, value in options.items() if name != error.param}
            if error.param == "max_tokens":
                others["max_completion_tokens"] = options["max_tokens"]
            elif error.param != "temperature":
                raise
        self._options = others
        return self._complete(messages, others)

    def _explain(self, error: openai.APIError) -> Exception:
        status, config, url = getattr(error, "status_code", None), self.config, self.config.endpoint
        said = " ".join(self._without_key(error.message).split())[:300]
        if status in (401, 403):
            state = "was refused" if self._key else "is not set"
            return Refused(f"{url}: the key in {config.key_variable} {state} ({status})")
        # A gateway's "took too long" is a 5xx, and another try may well pass.
        is_long = _TOO_LONG.search(error.message) or (status == 400 and "too long" in said)
        if status == 413 or (is_long and status != 429):
            return TooLong(f"the prompt is over the model's context limit ({said})")
        if status in (402, 404) or (status == 400 and not self._has_answered):
            return Refused(f"{url}: refuses requests for the model {self.model} ({said})")
        if isinstance(error, openai.APITimeoutError):
            said = f"timed out after {config.timeout_seconds:g} s; raise prompting.timeout_seconds"
        elif status is None and not self._has_answered:
            return Refused(f"{url}: cannot connect; is the server running?")
        return NoReply(f"{url}: {said}")

    def _without_key(self, text: str) -> str:
        # A short stand-in for a key, such as "x", would match by chance.
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text
