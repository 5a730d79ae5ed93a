"""The model writes and repairs a program in each of several conversations, and these vote."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from arckit.augmentations import View
from arckit.candidates import Candidate, CandidateSet, Program, Result
from arckit.chat import Message, Messages, NoReply, Reply, Request, TooLong
from arckit.chat.solver import ChatDescription, ChatSolver, Inquiry
from arckit.config import Config
from arckit.programs import prompts
from arckit.programs.sandbox import Execution, Session
from arckit.solver import FoundModel, Plan
from arckit.support.files import PathLike
from arckit.tasks.task import Grid, Task, TaskSet

_ONLY_PROMPTING = ("prompt", "encodings", "abstraction", "views")
_UNFIT_CHANCE = 0.1  # about the chance that a program is right although it fails a demonstration


class ProgramsDescription(ChatDescription):
    name = "programs"
    solver = "arckit.programs.solver:ProgramsSolver"
    settings = ("programs.", "prompting.")

    def reads(self, key: str) -> bool:
        return super().reads(key) and key.removeprefix("prompting.") not in _ONLY_PROMPTING

    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        found = super().find_model(model, config, tasks)
        with Session(config.programs) as session:
            session.run("")  # if code cannot be confined, this refuses before a token is spent
        return found

    def plan(self, config: Config) -> Plan:
        return Plan()

    def on_kaggle(self) -> dict[str, Any]:
        return {"programs.unconfined": True}  # the machine is thrown away afterwards


class CheckedProgram(NamedTuple):
    code: str
    passed: int  # demonstrations
    answers: Sequence[Grid | None]  # to the test inputs

    @property
    def merit(self) -> tuple[bool, int]:
        has_an_answer = any(answer is not None for answer in self.answers)
        return has_an_answer, self.passed


@dataclass(eq=False, kw_only=True)
class Conversation(Inquiry):
    """A task gets `programs.attempts` of these, which know nothing of each other."""

    task: Task
    number: int
    best: CheckedProgram | None = None
    exchanges: list[Messages] = field(default_factory=list)  # each reply, with what it got back
    cells: list[str] = field(default_factory=list)  # all the code that the session has run

    @property
    def inputs(self) -> list[Grid]:
        return [pair.input for pair in self.task.train + self.task.test]

    @property
    def is_solved(self) -> bool:
        if not self.best or self.best.passed < len(self.task.train):
            return False
        return all(answer is not None for answer in self.best.answers)

    def judge(self, code: str, execution: Execution) -> str:
        """Keep the program if it is the best so far, and return what to tell the model."""
        lines = [execution.printed.rstrip(), execution.error]
        if execution.outputs:
            program = _check(code, execution.outputs, self.task)
            if not self.best or program.merit >= self.best.merit:
                self.best = program
            fits = program.passed == len(self.task.train)
            self.counts.update(programs=1, fitting=int(fits))
            lines.append(prompts.feedback(self.task, execution.outputs))
        return "\n".join(line for line in lines if line)


def _check(code: str, outputs: Sequence[Grid | str], task: Task) -> CheckedProgram:
    passed = 0
    for pair, output in zip(task.train, outputs, strict=False):
        if not isinstance(output, str) and np.array_equal(output, pair.grids[-1]):
            passed += 1
    answers = [
        None if isinstance(output, str) or max(output.shape) > task.max_side else output
        for output in outputs[len(task.train) :]
    ]
    return CheckedProgram(code, passed, answers)


class ProgramsSolver(ChatSolver[Conversation]):
    def inquiries(self, task: Task) -> list[Conversation]:
        count = self.config.programs.attempts
        return [Conversation(task=task, number=number) for number in range(count)]

    def pursue(self, inquiry: Conversation) -> None:
        with self._session(prompts.preamble(inquiry.task)) as session:
            for _ in range(self.config.programs.rounds):
                try:
                    reply = self._ask(inquiry)
                except NoReply as failure:
                    inquiry.fail(failure)
                    return
                inquiry.count(reply)
                if reply.tool_calls:
                    responses = [_run_call(inquiry, session, call) for call in reply.tool_calls]
                else:
                    responses = [self._run_program(inquiry, reply)]
                inquiry.exchanges.append([reply.message, *responses])
                if inquiry.is_solved:
                    return

    def vote(self, task: Task, inquiries: list[Conversation]) -> Result:
        """Each conversation counts as a view, under which its best program's answers are found."""
        candidates = [CandidateSet() for _ in task.test]
        for conversation in inquiries:
            best = conversation.best
            if not best:
                continue
            fits = best.passed == len(task.train)
            chance = 1 if fits else _UNFIT_CHANCE * (best.passed + 1) / len(task.train)
            for grid, rivals in zip(best.answers, candidates, strict=True):
                if grid is not None:
                    candidate = rivals.add(grid)
                    candidate.found[conversation.number] = math.log(chance)
                    candidate.programs.append(Program(best.code, fits))

        def merit(candidate: Candidate) -> tuple[int, float]:
            return candidate.verified, candidate.mass

        ranked = [sorted(rivals, key=merit, reverse=True) for rivals in candidates]
        return Result(task.id, ranked, search_views=[View()] * len(inquiries))

    def _ask(self, conversation: Conversation) -> Reply:
        """If the context is too short, drop the oldest exchanges first, and then demonstrations."""
        config = self.config.programs
        tools = prompts.TOOLS if config.tools else []
        sample = self.seed * config.attempts + conversation.number
        exchanges = conversation.exchanges
        demonstrations = len(conversation.task.train)
        while True:
            opening = prompts.opening(conversation.task, demonstrations)
            messages = [{"role": "user", "content": opening}, *chain.from_iterable(exchanges)]
            try:
                return self.chat.ask(Request(messages, tools, sample))
            except TooLong:
                if len(exchanges) > 1:
                    del exchanges[0]
                elif demonstrations > 1:
                    demonstrations -= 1
                elif exchanges:
                    exchanges.clear()
                else:
                    raise
                conversation.counts["shortened"] += 1

    def _run_program(self, conversation: Conversation, reply: Reply) -> Message:
        """Check the program in the reply's text, in a process that has no earlier variables."""
        code = prompts.find_program(reply.text)
        if not code:
            return {"role": "user", "content": prompts.NO_PROGRAM}
        with self._session() as session:
            execution = session.run(code, conversation.inputs)
        return {"role": "user", "content": prompts.repair(conversation.judge(code, execution))}

    def _session(self, preamble: str = "") -> Session:
        return Session(self.config.programs, preamble, self.chat.cancelled)


def _run_call(conversation: Conversation, session: Session, call: dict[str, Any]) -> Message:
    """Run a call of the Python tool. Its program is all that the session has run so far."""
    try:
        code = json.loads(call["function"]["arguments"])["code"]
    except (LookupError, TypeError, ValueError):
        code = None
    if isinstance(code, str):
        conversation.cells.append(code)
        execution = session.run(code, conversation.inputs)
        said = conversation.judge("\n\n".join(conversation.cells), execution)
    else:
        said = prompts.BAD_ARGUMENTS
    return {"role": "tool", "tool_call_id": call.get("id"), "content": said or "(no output)"}
