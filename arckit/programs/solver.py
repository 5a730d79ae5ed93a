"""The model writes and repairs a program in each of several conversations, and these vote."""

import math
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from arckit.augmentations import View
from arckit.candidates import Candidate, CandidateSet, Program, Result
from arckit.chat import Messages, NoReply, Reply, Request, TooLong
from arckit.chat.solver import ChatDescription, ChatSolver, Inquiry
from arckit.config import Config
from arckit.programs import prompts
from arckit.programs.calls import exchange, read_calls
from arckit.programs.checking import Performance, check, inputs_of
from arckit.programs.sandbox import Session
from arckit.solver import FoundModel, Plan
from arckit.support.files import PathLike
from arckit.tasks.task import Task, TaskSet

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
    performance: Performance

    @property
    def merit(self) -> tuple[bool, int]:
        has_an_answer = any(answer is not None for answer in self.performance.answers)
        return has_an_answer, self.performance.passed


@dataclass(eq=False, kw_only=True)
class Conversation(Inquiry):
    """A task gets `programs.attempts` of these, which know nothing of each other."""

    task: Task
    number: int
    best: CheckedProgram | None = None
    exchanges: list[Messages] = field(default_factory=list)  # each reply, with what it got back

    @property
    def history(self) -> Messages:
        return list(chain.from_iterable(self.exchanges))

    @property
    def is_solved(self) -> bool:
        return self.best is not None and self.best.performance.solves(self.task)

    def run(self, code: str, session: Session) -> str:
        """Run the code, keep its program if that is the best so far, and say what happened.

        The program is all that the session has run, because the code may use any of it.
        """
        execution = session.run(code, inputs_of(self.task))
        if not execution.on_lists:
            return prompts.in_lines(execution.printed, execution.error)
        performance = check(self.task, execution.on_lists, session)
        program = CheckedProgram(execution.program, performance)
        if not self.best or program.merit >= self.best.merit:
            self.best = program
        self.counts.update(programs=1, fitting=int(performance.fits(self.task)))
        return prompts.in_lines(execution.printed, execution.error, performance.feedback)


class ProgramsSolver(ChatSolver[Conversation]):
    def inquiries(self, task: Task) -> list[Conversation]:
        count = self.config.programs.attempts
        return [Conversation(task=task, number=number) for number in range(count)]

    def pursue(self, inquiry: Conversation) -> None:
        with self._session(inquiry.task) as session:
            for _ in range(self.config.programs.rounds):
                try:
                    reply = self._ask(inquiry)
                except NoReply as failure:
                    inquiry.fail(failure)
                    return
                inquiry.count(reply)
                response = self._respond(inquiry, reply, session)
                inquiry.exchanges.append(exchange(reply, response, inquiry.history))
                if inquiry.is_solved:
                    return

    def vote(self, task: Task, inquiries: list[Conversation]) -> Result:
        """Each conversation counts as a view, under which its best program's answers are found."""
        candidates = [CandidateSet() for _ in task.test]
        for conversation in inquiries:
            best = conversation.best
            if not best:
                continue
            fits = best.performance.fits(task)
            chance = 1 if fits else _UNFIT_CHANCE * (best.performance.passed + 1) / len(task.train)
            for grid, rivals in zip(best.performance.answers, candidates, strict=True):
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
            messages = [{"role": "user", "content": opening}, *conversation.history]
            try:
                return self.chat.ask(Request(messages, tools, sample, is_follow_up=bool(exchanges)))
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

    def _respond(self, conversation: Conversation, reply: Reply, session: Session) -> str:
        """Check the reply's program, which gets no earlier variables, and then run its calls."""
        calls = read_calls(reply)
        program = prompts.find_program(reply.text, may_be_bare=not calls)
        responses = []
        if program:
            with self._session(conversation.task) as fresh:
                responses.append(prompts.repair(conversation.run(program, fresh)))
        for code in calls:
            said = prompts.BAD_ARGUMENTS if code is None else conversation.run(code, session)
            responses.append(said or prompts.NO_OUTPUT)
        return "\n\n".join(responses) or prompts.NO_PROGRAM

    def _session(self, task: Task) -> Session:
        return Session(self.config.programs, prompts.preamble(task), self.chat.cancelled)
