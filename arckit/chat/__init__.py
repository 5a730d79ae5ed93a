"""Asking a chat model. A client is remote or local, and `cache.connect` gives the right one."""

from dataclasses import dataclass
from typing import Any, Protocol

Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False
    prompt_tokens: int = 0  # 0 if the server does not say
    reply_tokens: int = 0
    cached: bool = False


class NoReply(Exception):
    """This request failed, though another may not."""


class TooLong(NoReply):
    """The prompt is over the model's context limit."""


class Client(Protocol):
    description: dict[str, Any]  # for the report
    identity: Any  # what its replies depend on, beside the request

    def ask(self, messages: Messages) -> Reply: ...
