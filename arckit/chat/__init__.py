"""Ask a chat model. A client is remote or local, and `cache.Chat` chooses the right one."""

from dataclasses import dataclass, field
from typing import Any, Protocol

Message = dict[str, Any]
Messages = list[Message]

POLL_SECONDS = 0.1  # whatever waits looks this often whether its work is still wanted


@dataclass(frozen=True)
class Request:
    messages: Messages
    tools: list[dict[str, Any]] = field(default_factory=list)  # left out where they are refused
    sample: int = 0  # tells apart requests that are otherwise the same
    is_follow_up: bool = False  # the messages include earlier replies


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False
    prompt_tokens: int = 0  # 0 if the server does not say
    reply_tokens: int = 0
    cached: bool = False
    reasoning: dict[str, Any] = field(default_factory=dict)  # by the server's own field names
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    is_checked: bool = False  # a cache entry without this mark may hold a failure
    is_prompt_cut: bool = False  # the server counted too few tokens to have read it all

    @property
    def is_empty(self) -> bool:
        return not self.text.strip() and not self.tool_calls


class NoReply(Exception):
    """This request failed, though another may not."""


class TooLong(NoReply):
    """The prompt is over the model's context limit."""


class Cancelled(Exception):
    """The reply is no longer wanted, because whoever asked is closing."""


class Client(Protocol):
    description: dict[str, Any]  # for the report

    def identify(self) -> object:
        """Return what a reply depends on beside its request, as a JSON value."""

    def ask(self, request: Request) -> Reply: ...
