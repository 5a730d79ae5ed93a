"""Read a model's calls of the Python tool, and write them back as a strict server takes them.

A server that lacks the parser for its model leaves the calls in the text, in the notation of the
model's family. Our one tool has one argument, so we look only for the value of `code`.
"""

import ast
import json
import re
import textwrap
from contextlib import suppress
from typing import Any

from arckit.chat import Messages, Reply
from arckit.programs.prompts import TOOL, without_programs

_STRING = "|".join(
    rf"{quote}(?:(?!{quote})[^\\]|\\.)*+{quote}" for quote in ('"""', "'''", '"', "'")
)
# Each notation has one group, which is a quoted string or the code as it is.
_NOTATIONS = (
    rf"""["']code["']\s*:\s*(?P<json>{_STRING})""",  # Hermes, Llama, Mistral, DeepSeek and Kimi
    rf""""arguments"\s*:\s*(?P<json_in_json>{_STRING})""",  # OpenAI's own
    rf"\b{TOOL}\(\s*code\s*=\s*(?P<python>{_STRING})",  # Llama 4 and Gemma 3
    r"<parameter=code>(.*?)(?:</(?:parameter|function|tool_call)>|\Z)",  # Qwen3-Coder
    r"""parameter name=["']code["'][^<>]*>(.*?)(?:</[^<>]*parameter>|\Z)""",  # MiniMax and DSML
    r"<arg_key>code</arg_key>\s*<arg_value>(.*?)(?:</arg_value>|\Z)",  # GLM
    r"<code>(.*?)</code>(?=\s*</(?:python|arguments|parameters|tool_call)>)",  # plain XML
    r"""\{code:(?:<escape>|<\|"\|>)(.*?)(?:<escape>|<\|"\|>|\Z)""",  # FunctionGemma and Gemma 4
    r"<\|python_tag\|>(?!\s*[{\[])(.*?)(?:<\|eo[mt]_id\|>|\Z)",  # Llama's interpreter
    rf"to={TOOL}\b.{{0,80}}?<\|message\|>(?!\s*\{{)(.*?)(?:<\|call\|>|\Z)",  # that of gpt-oss
)
_CALL = re.compile("|".join(_NOTATIONS), re.DOTALL)
_NO_TEXT = "(no reply)"


def read_calls(reply: Reply) -> list[str | None]:
    """Return the code of each call, or None where its arguments are broken."""
    if reply.tool_calls:
        return [_code_in(_arguments_of(call)) for call in reply.tool_calls]
    written = map(_written_code, _CALL.finditer(without_programs(reply.text)))
    return [code for code in written if code]


def exchange(reply: Reply, response: str, earlier: Messages) -> Messages:
    """Return the reply and our response to it, as they go on after the `earlier` messages."""
    turn = {"role": "assistant", "content": reply.text, **reply.reasoning}
    if reply.is_empty:
        turn["content"] = _NO_TEXT
    if not reply.tool_calls:
        return [turn, {"role": "user", "content": response}]
    call = _as_one_call(reply)
    call["id"] = _unused_id(call.get("id"), earlier)
    result = {"role": "tool", "tool_call_id": call["id"], "content": response}
    return [turn | {"tool_calls": [call]}, result]


def _as_one_call(reply: Reply) -> dict[str, Any]:
    """Join the calls into the first, which keeps whatever else the server has put into it.

    Some servers take one call a turn, and others want their reasoning in each turn with a call.
    """
    first = reply.tool_calls[0]
    wanted = {"code": "\n\n".join(code for code in read_calls(reply) if code)}
    arguments = json.dumps(wanted)
    with suppress(TypeError, ValueError, RecursionError):
        if json.loads(_arguments_of(first)) == wanted:
            arguments = _arguments_of(first)  # their spelling is part of the cache's keys
    return first | {"type": "function", "function": {"name": TOOL, "arguments": arguments}}


def _unused_id(given: object, earlier: Messages) -> str:
    """Keep the server's id if it will do. Ours have nine letters and digits, as Mistral asks."""
    used = [message.get("tool_call_id") for message in earlier]
    ours = [f"call{number:05}" for number in range(len(used) + 1)]
    usable = (name for name in (given, *ours) if isinstance(name, str) and name.strip())
    return next(name for name in usable if name not in used)


def _arguments_of(call: dict[str, Any]) -> Any:
    function = call.get("function")
    return (function if isinstance(function, dict) else call).get("arguments")


def _code_in(arguments: object) -> str | None:
    """The arguments may be an object, that object as JSON once or twice, or just the code."""
    if isinstance(arguments, dict):
        code = arguments.get("code")
        return code if isinstance(code, str) else None
    if not isinstance(arguments, str) or not arguments.strip():
        return None
    if arguments.lstrip().startswith(("{", '"{')):
        return _code_in(_decode(arguments))
    return arguments


def _written_code(match: re.Match[str]) -> str | None:
    value = next(group for group in match.groups() if group is not None)
    if match.lastgroup == "json_in_json":
        return _code_in(_decode(value))
    code = _decode(value) if match.lastgroup else textwrap.dedent(value).strip()
    return code if isinstance(code, str) else None


def _decode(text: str) -> object:
    """Read JSON, whose line breaks may be left unescaped, or else a literal of Python."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text.strip())
    return None
