"""Calls are read as models write them, and go back as strict servers take them."""

import json
import re

import pytest
from chatting import completion, error
from programming import RIGHT, answers, call_with, solve, tool_call

from arckit.chat import Reply
from arckit.programs import prompts
from arckit.programs.calls import exchange, read_calls

CODE = "def transform(grid):\n    print(\"a\\n\", '<b> & {c}')\n    return np.fliplr(grid)"
ARGUMENTS = json.dumps({"code": CODE})
CALL = f'{{"name": "python", "arguments": {ARGUMENTS}}}'
BAR = "\N{FULLWIDTH VERTICAL LINE}"
WRITTEN = {
    "json": CALL,
    "fenced": f"I will try it.\n```json\n{json.dumps(json.loads(CALL), indent=2)}\n```",
    "raw line breaks": CALL.replace(":\\n", ":\n"),
    "python literal": str(json.loads(CALL)),
    "openai": json.dumps({"tool_calls": [call_with(ARGUMENTS)]}),
    "hermes": f"<think>Hm.</think>\n<tool_call>\n{CALL}\n</tool_call>",
    "llama": f'<|python_tag|>{{"name": "python", "parameters": {ARGUMENTS}}}',
    "llama function": f"<function=python>{ARGUMENTS}</function>",
    "llama interpreter": f"<|python_tag|>{CODE}<|eom_id|>",
    "pythonic": f"[python(code={CODE!r})]",
    "gemma 3": f"```tool_code\npython(code='''{CODE.replace(chr(92), chr(92) * 2)}''')\n```",
    "gemma 4": f'<|tool_call>call:python{{code:<|"|>{CODE}<|"|>}}<tool_call|>',
    "mistral": f"[TOOL_CALLS][{CALL}]",
    "mistral args": f"[TOOL_CALLS]python[ARGS]{ARGUMENTS}",
    "deepseek": f"function<{BAR}tool▁sep{BAR}>python\n```json\n{ARGUMENTS}\n```",
    "dsml": f'<{BAR}DSML{BAR}parameter name="code" string="true">{CODE}</{BAR}DSML{BAR}parameter>',
    "kimi": f"<|tool_call_begin|>functions.python:0<|tool_call_argument_begin|>{ARGUMENTS}",
    "gpt-oss": f"<|channel|>commentary to=functions.python json<|message|>{ARGUMENTS}<|call|>",
    "gpt-oss interpreter": f"<|channel|>analysis to=python code<|message|>{CODE}<|call|>",
    "qwen": f"<tool_call>\n<function=python>\n<parameter=code>\n{CODE}\n</parameter>\n</function>",
    "qwen unclosed": f"<function=python>\r\n<parameter=code>\r\n{CODE}\r\n</tool_call>",
    "minimax": f'<invoke name="python">\n<parameter name="code">{CODE}</parameter>\n</invoke>',
    "glm": f"<tool_call>python\n<arg_key>code</arg_key>\n<arg_value>{CODE}</arg_value></tool_call>",
    "xml": f"<tool_call><name>python</name><arguments><code>{CODE}</code></arguments></tool_call>",
}


@pytest.mark.parametrize("notation", WRITTEN)
def test_a_call_in_the_text_is_found(notation):
    assert read_calls(Reply(WRITTEN[notation])) == [CODE]


def test_calls_in_the_text_keep_their_order():
    assert read_calls(Reply(f'[python(code="1")] and {WRITTEN["qwen"]}')) == ["1", CODE]


@pytest.mark.parametrize(
    "text",
    [
        f"<think>{CALL}</think>No idea.",
        '```python\ndef transform(grid):\n    return {"code": "a"}\n```',
        "Use <code>np.flip</code> here.",
        CALL[:-20],
    ],
)
def test_other_text_is_no_call(text):
    assert read_calls(Reply(text)) == []


@pytest.mark.parametrize(
    "arguments", [ARGUMENTS, {"code": CODE}, json.dumps(ARGUMENTS), str({"code": CODE}), CODE]
)
def test_arguments_in_any_form_go_back_as_json(arguments):
    reply = Reply("", tool_calls=[call_with(arguments)])
    assert read_calls(reply) == [CODE]
    [turn, _] = exchange(reply, "", [])
    assert turn["tool_calls"] == [call_with(ARGUMENTS)]


def test_a_sound_call_goes_back_as_it_came_so_that_the_cache_knows_what_follows():
    call = call_with('{ "code":"1" }', signature="opaque")
    assert exchange(Reply("", tool_calls=[call], reasoning={"reasoning": "so"}), "1", []) == [
        {"role": "assistant", "content": "", "reasoning": "so", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "1"},
    ]


def check_strictly(messages):
    """Assert all that we know some server to demand."""
    ids = []
    for turn, response in zip(messages[1::2], messages[2::2], strict=True):
        assert turn["role"] == "assistant"
        assert response["content"].strip()
        if "tool_calls" not in turn:
            assert turn["content"].strip() and response["role"] == "user"
            continue
        assert turn["content"] is None or turn["content"].strip()
        [call] = turn["tool_calls"]
        assert (call["type"], call["function"]["name"]) == ("function", "python")
        assert isinstance(json.loads(call["function"]["arguments"])["code"], str)
        assert re.fullmatch("c|[a-z0-9]{9}", call["id"]) and call["id"] not in ids
        assert response["tool_call_id"] == call["id"]
        ids.append(call["id"])


def calling(*calls, text=None):
    return completion(text, tool_calls=list(calls))


SUM = call_with('{"code": "40 + 2"}')
UNTIDY = {
    "cut off": (calling(call_with('{"code": "for a')), prompts.BAD_ARGUMENTS),
    "no arguments": (calling(call_with("")), prompts.BAD_ARGUMENTS),
    "no function": (calling({"id": "c"}), prompts.BAD_ARGUMENTS),
    "other argument": (calling(call_with({"code": 3})), prompts.BAD_ARGUMENTS),
    "no id": (calling({"function": SUM["function"]}), "42"),
    "empty id": (calling(SUM | {"id": ""}), "42"),
    "blank text": (calling(SUM, text="\n\n"), "42"),
    "two calls": (calling(SUM, call_with("{"), SUM), f"42\n\n{prompts.BAD_ARGUMENTS}\n\n42"),
    "only reasoning": (completion("", "length", reasoning_content="So"), prompts.NO_PROGRAM),
    "blank": (completion(" "), prompts.NO_PROGRAM),
    "in the text": (completion('<tool_call>{"arguments": {"code": "40 + 2"}}</tool_call>'), "42"),
    "half a character in the text": (completion("\ud83d"), prompts.NO_PROGRAM),
    "half a character": (tool_call("print('\\ud800')"), "?"),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_an_untidy_reply_gives_a_strict_history(server, name):
    reply, response = UNTIDY[name]
    server.steps = [reply, reply]
    assert answers(solve(server)) == [([[5, 4]], 1)]
    messages = server.asked[-1]["messages"]
    check_strictly(messages)
    assert [message["content"] for message in messages[2::2]] == [response, response]


def test_a_broken_call_in_the_cache_does_not_end_the_next_run(server):
    server.steps = [UNTIDY["cut off"][0]]
    assert not solve(server, rounds=1).answered
    assert answers(solve(server)) == [([[5, 4]], 1)]
    [_, follow_up] = server.asked
    check_strictly(follow_up["messages"])


def test_a_refused_follow_up_costs_only_its_conversation(server):
    server.steps = [completion("Hm."), error(400, "no")]
    solve(server, rounds=1)
    result = solve(server, attempts=2)
    assert answers(result) == [([[5, 4]], 1)]
    assert len(result.problems) == 1


@pytest.mark.parametrize("said", ["content must be a string", "unknown role tool"])
def test_a_server_that_takes_no_calls_back_gets_them_as_text(server, said):
    def without_calls(body):
        return error(400, said) if "tool_calls" in body["messages"][1] else RIGHT

    server.steps = [calling(SUM)]
    server.otherwise = without_calls
    assert answers(solve(server)) == [([[5, 4]], 1)]
    _, turn, response = server.asked[-1]["messages"]
    assert read_calls(Reply(turn["content"])) == ["40 + 2"]
    assert response == {"role": "user", "content": "42"}
    assert "tools" in server.asked[-1]
