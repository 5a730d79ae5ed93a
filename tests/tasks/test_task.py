from arckit import Pair, Task
from arckit.tasks.task import distinct

A, B, C, D = (Pair([[color]], [[color, 0]]) for color in range(4))


def test_a_task_under_another_id_is_not_distinct_whatever_its_order_and_answers():
    first = Task("first", [A, B], [C, D])
    shuffled = Task("shuffled", [B, A], [D, C])
    unanswered = Task("unanswered", [A, B], [Pair(C.input), Pair(D.input)])
    assert distinct([first, shuffled, unanswered]) == [first]


def test_another_demonstration_or_test_input_makes_a_task_distinct():
    tasks = [
        Task("plain", [A, B], [C]),
        Task("other test", [A, B], [D]),
        Task("further test", [A, B], [C, D]),
        Task("other output", [A, Pair(B.input, [[9]])], [C]),
        Task("swapped parts", [A, C], [B]),
    ]
    assert distinct(tasks) == tasks
