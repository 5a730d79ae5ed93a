from dataclasses import replace

from helpers import grid, small_tasks, write

from arckit import Pair, View, load_model
from arckit.candidates import Candidate, Cost, Result
from arckit.config import SearchConfig
from benchmarks import engines
from benchmarks.engines import score_gap
from benchmarks.yardsticks import floor, greedy_replies


def test_generate_gets_grid_aligned_positions():
    model, tasks = load_model(), small_tasks(2)
    format = model.format
    prompts = [format.prompt(task.train, task.test[0].input, 999) for task in tasks]
    for task, reply in zip(tasks, greedy_replies(model, prompts, 20, Cost()), strict=True):
        answer = format.reply(task.test[0].output)
        assert tuple(reply[: len(answer)].tolist()) == answer


def test_the_comparison_notices_a_difference():
    one, two = Candidate(grid([1]), {0: -1.0}), Candidate(grid([2]), {0: -2.0})
    result = Result("a", [[one, two]])
    assert score_gap(result, Result("a", [[one, replace(two, found={0: -2.5})]])) == 0.5
    assert score_gap(result, Result("a", [[two, one]])) is None
    assert score_gap(result, Result("a", [[one]])) is None


def test_workloads_are_spread_by_size():
    pairs = {str(n): [Pair(grid([0] * n), grid([0])).to_json()] for n in range(8, 0, -1)}
    write("data/set/all.json", {name: {"train": p, "test": p} for name, p in pairs.items()})
    [tasks] = engines.workloads("data", {"set": 2, "absent": 0}).values()
    assert [task.id for task in tasks] == ["3", "7"]


def test_the_floor_reads_a_view_once_if_it_is_both_searched_and_scored():
    model, [task] = load_model(), small_tasks(1)
    result = Result(task.id, [[Candidate(task.test[0].input, {0: -1.0})]], [View()])
    searched = floor(model, task, result, SearchConfig()).tokens
    assert (
        floor(model, task, replace(result, score_views=[View()]), SearchConfig()).tokens == searched
    )
    other = replace(result, score_views=[View("flip_left_right")])
    assert floor(model, task, other, SearchConfig()).tokens == 2 * searched
