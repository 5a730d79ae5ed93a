import json
from itertools import count

import numpy as np
import pytest
from helpers import CASES, grid, grids, write
from hypothesis import given
from hypothesis import strategies as st

from arckit import Pair, Task, load_tasks
from arckit.prompting import ABSTRACTIONS
from arckit.prompting.prompts import ENCODINGS, build_messages
from arckit.prompting.replies import read_reply

QUESTION = grid([0, 5], [6, 0])
ANSWER = grid([0, 5], [0, 8])
TASK = Task("t", (Pair(grid([1, 0], [0, 0]), grid([0, 0], [0, 1])),), (Pair(QUESTION),))
OBJECTS = "Object 1: coordinates=[(0, 1)], color=5, size=1\nObject 2: coordinates=[(1, 1)], color=8"


def read(text, encoding, task=TASK, abstraction="nbccg"):
    cells = read_reply(text, task, 0, ENCODINGS[encoding], abstraction)
    return None if cells is None else cells.tolist()


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("digits", "05\n08"),
        ("digits_pipe", "0|5\n0|8"),
        ("words_comma", "black,gray\nblack,cyan"),
        ("words_pipe", "black|gray\nblack|cyan"),
        ("descriptors", f"image size:(2, 2)\nObjects:\n{OBJECTS}, size=1"),
        (
            "descriptors_edges",
            "image size:(2, 2)\nObjects:\n"
            "Object 1: coordinates=[(0, 1)], color=5, size=1, neighbors=[Object 2]\n"
            "Object 2: coordinates=[(1, 1)], color=8, size=1, neighbors=[Object 1]",
        ),
        (
            "json_edges",
            "image size:(2, 2)\nObjects:\n"
            '[{"coordinates": [[0, 1]], "color": 5, "size": 1, "id": 1, "neighbors": [2]}, '
            '{"coordinates": [[1, 1]], "color": 8, "size": 1, "id": 2, "neighbors": [1]}]',
        ),
    ],
)
def test_the_papers_layouts(encoding, text):
    assert ENCODINGS[encoding].write(ANSWER, "nbccg") == text


@pytest.mark.parametrize("encoding", ENCODINGS)
@given(grids, st.sampled_from(list(ABSTRACTIONS)))
def test_every_encoding_round_trips(encoding, cells, abstraction):
    task = Task("t", (Pair(cells, cells),), (Pair(cells),))  # so the background is its own
    text = ENCODINGS[encoding].write(cells, abstraction)
    assert read(text, encoding, task, abstraction) == cells.tolist()


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "layout",
    [
        "Sure! Here is the output:\n\n```\n{answer}\n```\nThe rule:\n1. Move 2 cells.\n2. Red",
        "Input grid:\n{question}\n\nOutput grid:\n{answer}",
        "{answer}\n\nIt came from:\n{question}",
        "The first demonstration gave\n{shown}\n\nSo we now get:\n```json\n{answer}\n```",
        "{answer}\n\nThe rule:\n1. It falls.\n\nTask 4\n\nOutput grid 1:\n{other}",
        "At first I thought of\n{other}\n\nBut my final answer is:\n{answer}\n\nbecause the cel",
        "<think>Maybe\n{other}\n</think>\n{answer}",
    ],
    ids=range(7),
)
def test_replies_as_models_write_them(encoding, layout):
    parts = {"answer": ANSWER, "question": QUESTION, "other": grid([3, 3], [3, 4])}
    parts["shown"] = TASK.train[0].output
    written = {name: ENCODINGS[encoding].write(cells, "nbccg") for name, cells in parts.items()}
    text = layout.format(**written)
    assert read(text, encoding) == ANSWER.tolist()
    assert read(text.replace("\n", "\r\n"), encoding) == ANSWER.tolist()


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("words_comma", "Black, Grey\nBlack, Light Blue."),
        ("words_pipe", "| black | silver |\n|---|---|\n| black | **teal** |"),
        ("digits", "The answer is [[0, 5], [0, 8]]"),
        ("digits", "It is [[0,5],[0,8]] because it moves."),
        ("digits", '{"output": [[0, 5], [0, 8]]}'),
        ("digits", "```python\noutput = np.array([\n  [0, 5],\n  [0, 8],\n])\n```"),
        ("digits", "<answer>05\n08</answer>"),
        ("digits", r"\begin{matrix}0 & 5 \\ 0 & 8\end{matrix}"),
        ("digits", "05\n\n08 <- moved"),
        ("digits", "05\n60\n---\n05\n08\n1."),
        ("digits", "07\n07\nWait, that is wrong. The correct output is:\n> 05\n> 08"),
        ("digits_pipe", "1. 0|5\n2. 0|8"),
        ("digits_pipe", "|0|1|\n|--|--|\n|0|5|\n|0|8|"),
        (
            "descriptors",
            f"Here is the output.\nimage size:(2, 2)\n{OBJECTS}\n\nKeep the size (2, 2).",
        ),
        ("digits", "Output grid 2: 05\n08"),
        ("digits", "Row 1: 0 5\nRow 2: 0 8"),
        ("digits", "05\n08\n\nOr perhaps:\n07\n0"),
        ("descriptors", OBJECTS.replace("color=8", "colour=cyan")),
        ("descriptors", f"{OBJECTS}\nObject 3: coordinates=[(1, 0), (1"),
        ("descriptors", f"{OBJECTS}\nObject 3: coordinates=[(-1, 0), (9, 9)], color=2"),
        (
            "json",
            "[{'color': 5, 'coordinates': [(0, 1)]}, {'color': 'azure', 'coordinates': [(1, 1)]},",
        ),
        (
            "json",
            json.dumps([{"coordinates": [[0, 1], [1, 1]], "color": [5, 8]}], indent=2),
        ),
    ],
    ids=count(),
)
def test_other_spellings(encoding, text):
    assert read(text, encoding) == ANSWER.tolist()


@pytest.mark.parametrize("encoding", ["digits", "json"])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "I cannot tell.",
        "05\n0",
        "image size:(999, 999)",
        'image size:(2, 2)\nObjects:\n[{"coordinates": [[',
        "9" * 99,
        "__import__('os').abort()",
    ],
)
def test_what_holds_no_grid(encoding, text):
    assert read(text, encoding) is None


def test_objects_are_painted_over_the_tasks_background():
    task = Task("t", (Pair(grid([9, 9, 1]), grid([9, 9, 2])),), (Pair(grid([7, 1, 7])),))
    text = "Object 1: coordinates=[(0, 1)], color=2"
    assert read(text, "descriptors", task, "ccgbr2") == [[7, 2, 7]]
    assert read(text, "descriptors", task, "nbccg") == [[0, 2, 0]]


FRAGMENTS = [
    *"{}[](),|\n -:",
    "size",
    "Object 1:",
    "coordinates=[(1, 2)",
    "color=",
    "red",
    "0",
    "12",
    "٣",
]


@pytest.mark.parametrize("encoding", ["words_pipe", "json"])
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=60).map("".join))
def test_the_parser_survives_any_text(encoding, text):
    cells = read(text, encoding)
    if cells is not None:
        assert 0 <= np.min(cells) <= np.max(cells) <= 9
        assert max(np.shape(cells)) <= 30


@pytest.mark.parametrize("encoding", ENCODINGS.values(), ids=ENCODINGS)
def test_both_prompts_show_the_task_and_end_at_the_answer(encoding):
    few = build_messages(TASK.train, QUESTION, "few_shot", encoding, "nbccg")
    chain = build_messages(TASK.train, QUESTION, "chain_of_thought", encoding, "nbccg")
    assert [message["role"] for message in few] == ["system", "user", "assistant", "user"]
    assert [message["role"] for message in chain] == ["user"]
    assert chain[0]["content"].count("The rule:") == 2
    for text in (few[-1]["content"], chain[-1]["content"]):
        assert all(encoding.write(cells, "nbccg") in text for cells in TASK.visible_grids)
        assert text.endswith(("Output grid 2:", "Output image 2:"))


@pytest.mark.parametrize("name", ["inline_row", "latex"])
def test_the_cases(name):
    path = f"replies/{name}.json"
    case = json.loads((CASES / path).read_text())
    expected = json.loads((CASES / "expected.json").read_text())[path]
    [task] = load_tasks(write("task.json", case["task"]))
    assert read(case["reply"], case["encoding"], task) == expected["grid"]


@pytest.mark.parametrize(
    "text",
    [
        r"so $\boxed{0|2|2}$.",
        r"\[ \boxed{\text{black}|\text{red}|\text{red}} \]",
        r"$$\begin{bmatrix} 0 & 2 & 2 \end{bmatrix}$$",
        "Moving `2|2|0` to the right gives `0|2|2`, as before.",
        "The answer is **0|2|2**, since it's a shift.",
        'Input: 2|2|0\nIt turns into "0|2|2" here.',
    ],
)
def test_a_row_in_a_sentence_or_a_box(text):
    task = Task("t", (Pair([[1, 0, 0]], [[0, 1, 0]]),), (Pair([[2, 2, 0]]),))
    assert read(text, "digits_pipe", task) == [[0, 2, 2]]


def test_a_latex_table_keeps_every_row():
    lines = [
        r"\left[\begin{array}{|c|c|} \hline",
        r"0 & 5 \\ \hline 0 & 8 \\ \hline \end{array}\right]",
    ]
    assert read("\n".join(lines), "digits") == ANSWER.tolist()
