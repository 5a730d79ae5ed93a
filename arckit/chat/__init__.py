"""Asking a chat model. A client is remote or local, and `cache.connect` gives the right one."""

from dataclasses import dataclass, field
from typing import Any, Protocol

Messages = list[dict[str, Any]]


@dataclass(frozen=True)
class Request:
    messages: Messages
    tools: list[dict[str, Any]] = field(default_factory=list)  # left out where they are refused
    attempt: int = 0  # tells apart requests that are otherwise the same


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool = False
    prompt_tokens: int = 0  # 0 if the server does not say
    reply_tokens: int = 0
    cached: bool = False
    reasoning: dict[str, Any] = field(default_factory=dict)  # by the server's own field names
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    is_checked: bool = False  # the first release cached failures too
    is_prompt_cut: bool = False  # the server counted too few tokens to have read it all

    @property
    def message(self) -> dict[str, Any]:
        """To send back as part of the conversation."""
        calls = {"tool_calls": self.tool_calls} if self.tool_calls else {}
        return {"role": "assistant", "content": self.text, **self.reasoning, **calls}


class NoReply(Exception):
    """This request failed, though another may not."""


class TooLong(NoReply):
    """The prompt is over the model's context limit."""


class Client(Protocol):
    description: dict[str, Any]  # for the report
    identity: Any  # what its replies depend on, beside the request

    def ask(self, request: Request) -> Reply: ...


def without_system_turn(messages: Messages) -> Messages:
    """For a chat template that has none. Its text goes in front of the user's."""
    if messages[0]["role"] != "system":
        return messages
    system, user, *rest = messages
    return [user | {"content": f"{system['content']}\n\n{user['content']}"}, *rest]
