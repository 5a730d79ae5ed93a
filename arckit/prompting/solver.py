"""The prompting solver: ask under each view and encoding, and let the replies vote."""

from dataclasses import dataclass
from itertools import product

from arckit.augmentations import View, draw_views
from arckit.candidates import Result, candidate_for
from arckit.chat import NoReply, Request, TooLong
from arckit.chat.cache import Chat
from arckit.chat.solver import ChatDescription, ChatSolver, Inquiry
from arckit.config import Config, EncodingName, PromptName
from arckit.prompting.objects import choose_abstraction
from arckit.prompting.prompts import ENCODINGS, Objects, build_messages
from arckit.prompting.replies import read_reply
from arckit.solver import Plan
from arckit.support.seeds import seeded
from arckit.tasks.task import Grid, Task


class PromptingDescription(ChatDescription):
    name, solver = "prompting", "arckit.prompting.solver:PromptingSolver"
    settings = ("views.", "prompting.")

    def plan(self, config: Config) -> Plan:
        return Plan(config.prompting.views)


@dataclass(eq=False, kw_only=True)
class Question(Inquiry):
    task: Task
    test: int
    prompt: PromptName
    encoding: EncodingName
    grid: Grid | None = None

    def ask(self, chat: Chat) -> "Question":
        """A prompt that is too long loses its last demonstration and goes again."""
        task, encoding = self.task, ENCODINGS[self.encoding]
        abstraction: str = chat.config.abstraction
        if abstraction == "auto" and isinstance(encoding, Objects):
            abstraction = choose_abstraction(task)
        for kept in range(len(task.train), 0, -1):
            shown = task.train[:kept], task.test[self.test].input
            try:
                reply = chat.ask(
                    Request(build_messages(*shown, self.prompt, encoding, abstraction))
                )
            except NoReply as failure:
                if isinstance(failure, TooLong) and kept > 1:
                    continue
                self.fail(failure)
            else:
                self.grid = read_reply(reply.text, task, self.test, encoding, abstraction)
                self.count(reply, shortened=kept < len(task.train), unreadable=self.grid is None)
            break
        return self


class PromptingSolver(ChatSolver[Question]):
    def inquiries(self, task: Task) -> list[Question]:
        prompt = self.config.prompting.prompt
        return [
            Question(task=view.of(task), test=test, prompt=prompt, encoding=name)
            for view, name in self._views(task)
            for test in range(len(task.test))
        ]

    def pursue(self, inquiry: Question) -> None:
        inquiry.ask(self.chat)

    def vote(self, task: Task, inquiries: list[Question]) -> Result:
        result = Result(task.id, [[] for _ in task.test], [view for view, _ in self._views(task)])
        for number, question in enumerate(inquiries):
            index = number // len(task.test)
            if (grid := result.search_views[index].answer(question.grid, task)) is not None:
                candidate_for(grid, result.candidates[question.test]).found[index] = 0.0
        for rivals in result.candidates:
            rivals.sort(key=lambda candidate: -len(candidate.found))  # ties stay in order of asking
        return result

    def _views(self, task: Task) -> list[tuple[View, EncodingName]]:
        """The first view is the task as it is, which is all that Xu et al. ask."""
        config, rng = self.config.prompting, seeded(self.seed, task.id, "prompting")
        plain = View(order=tuple(range(len(task.train))))
        views = [plain, *draw_views(task, config.views, self.config.views, rng)[1:]]
        return list(product(views, config.encodings))
