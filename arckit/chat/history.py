"""Servers differ in what they take back of a conversation. Each function leaves a part out."""

import json

from arckit.chat import Message, Messages

REASONING = ("reasoning_content", "reasoning", "reasoning_details")  # fields of a message


def without_system_turn(messages: Messages) -> Messages:
    """Put the system's text in front of the user's, for a chat template without a system turn."""
    if messages[0]["role"] != "system":
        return messages
    system, user, *rest = messages
    joined = user | {"content": f"{system['content']}\n\n{user['content']}"}
    return [joined, *rest]


def without_reasoning(message: Message) -> Message:
    return {name: value for name, value in message.items() if name not in REASONING}


def without_blank_text(message: Message) -> Message:
    """A turn that only calls a tool has no content, which is not the same as an empty text."""
    if "tool_calls" in message and not message["content"].strip():
        return message | {"content": None}
    return message


def without_tool_turn(message: Message) -> Message:
    """Write a call into the model's text, and give its result as the user's."""
    if message["role"] == "tool":
        return {"role": "user", "content": message["content"]}
    plain = dict(message)
    for call in plain.pop("tool_calls", ()):
        function = call["function"]
        written = {"name": function["name"], "arguments": json.loads(function["arguments"])}
        plain["content"] = f"{plain['content']}\n{json.dumps(written)}".lstrip()
    return plain
