"""The programs solver: the model writes and repairs in several attempts, and they vote."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from arckit.augmentations import View
from arckit.candidates import Program, Result, candidate_for
from arckit.chat import Messages, NoReply, Reply, Request, TooLong
from arckit.chat.solver import ChatDescription, ChatSolver, Inquiry
from arckit.config import Config
from arckit.programs import prompts
from arckit.programs.sandbox import Execution, Session
from arckit.solver import FoundModel, Plan
from arckit.support.files import PathLike
from arckit.tasks.task import Grid, Task, TaskSet

_ONLY_PROMPTING = ("prompt", "encodings", "abstraction", "views")
_UNFIT = 0.1  # about the chance that a program is right although it fails a demonstration


class ProgramsDescription(ChatDescription):
    name, solver = "programs", "arckit.programs.solver:ProgramsSolver"
    settings = ("programs.", "prompting.")

    def reads(self, key: str) -> bool:
        return super().reads(key) and key.removeprefix("prompting.") not in _ONLY_PROMPTING

    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        found = super().find_model(model, config, tasks)
        with Session(config.programs) as session:
            session.run("")  # refuses now, before a token is spent
        return found

    def plan(self, config: Config) -> Plan:
        return Plan()

    def on_kaggle(self) -> dict[str, Any]:
        return {"programs.unconfined": True}  # the machine is thrown away afterwards


class Checked(NamedTuple):
    code: str
    passed: int  # demonstrations
    answers: Sequence[Grid | None]

    @property
    def merit(self) -> tuple[int, int]:
        return sum(answer is not None for answer in self.answers) > 0, self.passed


@dataclass(eq=False, kw_only=True)
class Attempt(Inquiry):
    task: Task
    number: int
    best: Checked | None = None
    turns: list[Messages] = field(default_factory=list)  # each reply, with what it got back
    cells: list[str] = field(default_factory=list)  # all that the session has run

    @property
    def inputs(self) -> list[Grid]:
        return [pair.input for pair in self.task.train + self.task.test]

    @property
    def is_solved(self) -> bool:
        best = self.best
        return bool(
            best
            and best.passed == len(self.task.train)
            and all(x is not None for x in best.answers)
        )

    def judge(self, code: str, execution: Execution) -> str:
        """Keeps the program if it is the best so far. Returns what to tell the model."""
        task, outputs = self.task, execution.outputs
        lines = [execution.printed.rstrip(), execution.error]
        if outputs:
            pairs = zip(task.train, outputs, strict=False)
            passed = sum(
                not isinstance(x, str) and np.array_equal(x, p.grids[-1]) for p, x in pairs
            )
            answers = [
                None if isinstance(x, str) or max(x.shape) > task.max_side else x
                for x in outputs[len(task.train) :]
            ]
            checked = Checked(code, passed, answers)
            if not self.best or checked.merit >= self.best.merit:
                self.best = checked
            self.counts.update(programs=1, fitting=passed == len(task.train))
            lines.append(prompts.feedback(task, outputs))
        return "\n".join(filter(None, lines))


class ProgramsSolver(ChatSolver[Attempt]):
    def inquiries(self, task: Task) -> list[Attempt]:
        return [Attempt(task=task, number=n) for n in range(self.config.programs.attempts)]

    def pursue(self, inquiry: Attempt) -> None:
        config = self.config.programs
        with Session(config, prompts.preamble(inquiry.task)) as session:
            for _ in range(config.rounds):
                try:
                    reply = self._ask(inquiry)
                except NoReply as failure:
                    inquiry.fail(failure)
                    break
                inquiry.count(reply)
                answers = [self._call(inquiry, session, call) for call in reply.tool_calls]
                inquiry.turns.append([reply.message, *(answers or [self._check(inquiry, reply)])])
                if inquiry.is_solved:
                    break

    def _ask(self, attempt: Attempt) -> Reply:
        """Where the context is too short, the oldest turns go first, and then demonstrations."""
        tools, shown = prompts.TOOLS * self.config.programs.tools, len(attempt.task.train)
        number = self.seed * self.config.programs.attempts + attempt.number
        while True:
            opening = {"role": "user", "content": prompts.opening(attempt.task, shown)}
            messages = [opening, *(message for turn in attempt.turns for message in turn)]
            try:
                return self.chat.ask(Request(messages, tools, number))
            except TooLong:
                if len(attempt.turns) > 1 or (attempt.turns and shown == 1):
                    del attempt.turns[0]
                elif not (shown := shown - 1):
                    raise
                attempt.counts.update(shortened=1)

    def _check(self, attempt: Attempt, reply: Reply) -> dict[str, Any]:
        if not (code := prompts.find_program(reply.text)):
            return {"role": "user", "content": prompts.NO_PROGRAM}
        with Session(self.config.programs) as fresh:
            said = attempt.judge(code, fresh.run(code, attempt.inputs))
        return {"role": "user", "content": prompts.repair(said)}

    def _call(self, attempt: Attempt, session: Session, call: dict[str, Any]) -> dict[str, Any]:
        try:
            attempt.cells.append(code := json.loads(call["function"]["arguments"])["code"] + "")
        except (LookupError, TypeError, ValueError):
            said = 'The arguments must be JSON of the form {"code": "..."}.'
        else:
            said = attempt.judge("\n\n".join(attempt.cells), session.run(code, attempt.inputs))
        return {"role": "tool", "tool_call_id": call.get("id"), "content": said or "(no output)"}

    def vote(self, task: Task, inquiries: list[Attempt]) -> Result:
        result = Result(task.id, [[] for _ in task.test], [View()] * len(inquiries))
        for number, best in [(each.number, each.best) for each in inquiries if each.best]:
            fits = best.passed == len(task.train)
            chance = 1 if fits else _UNFIT * (best.passed + 1) / len(task.train)
            for grid, rivals in zip(best.answers, result.candidates, strict=True):
                if grid is not None:
                    (candidate := candidate_for(grid, rivals)).found[number] = math.log(chance)
                    candidate.programs.append(Program(best.code, fits))
        for rivals in result.candidates:
            rivals.sort(key=lambda candidate: (-candidate.verified, -candidate.mass))
        return result
