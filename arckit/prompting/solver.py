"""The prompting solver asks under each view and encoding, and lets the replies vote."""

from dataclasses import dataclass
from itertools import product

from arckit.augmentations import View, draw_views
from arckit.candidates import Candidate, CandidateSet, Result
from arckit.chat import NoReply, Reply, Request, TooLong
from arckit.chat.cache import Chat
from arckit.chat.solver import ChatDescription, ChatSolver, Inquiry
from arckit.config import Config, EncodingName, PromptName
from arckit.prompting.objects import choose_abstraction
from arckit.prompting.prompts import ENCODINGS, ObjectEncoding, build_messages
from arckit.prompting.replies import read_reply
from arckit.solver import Plan
from arckit.support.seeds import seeded
from arckit.tasks.task import Grid, Task


class PromptingDescription(ChatDescription):
    name = "prompting"
    solver = "arckit.prompting.solver:PromptingSolver"
    settings = ("views.", "prompting.")

    def plan(self, config: Config) -> Plan:
        return Plan(config.prompting.views)


@dataclass(eq=False, kw_only=True)
class Question(Inquiry):
    """A question asks for the output of one test input, in one encoding."""

    task: Task
    test: int
    prompt: PromptName
    encoding: EncodingName
    grid: Grid | None = None  # the model's answer

    def ask(self, chat: Chat) -> None:
        encoding = ENCODINGS[self.encoding]
        abstraction: str = chat.config.abstraction
        if abstraction == "auto" and isinstance(encoding, ObjectEncoding):
            abstraction = choose_abstraction(self.task)
        try:
            reply, demonstrations = self._ask_until_it_fits(chat, abstraction)
        except NoReply as failure:
            self.fail(failure)
            return
        self.grid = read_reply(reply.text, self.task, self.test, encoding, abstraction)
        shortened = demonstrations < len(self.task.train)
        self.count(reply, shortened=shortened, unreadable=self.grid is None)

    def _ask_until_it_fits(self, chat: Chat, abstraction: str) -> tuple[Reply, int]:
        """Drop the last demonstration while the prompt is too long, and say how many are left."""
        shown = list(self.task.train)
        test_input = self.task.test[self.test].input
        encoding = ENCODINGS[self.encoding]
        while True:
            messages = build_messages(shown, test_input, self.prompt, encoding, abstraction)
            try:
                return chat.ask(Request(messages)), len(shown)
            except TooLong:
                if len(shown) <= 1:
                    raise
                shown.pop()


class PromptingSolver(ChatSolver[Question]):
    def inquiries(self, task: Task) -> list[Question]:
        prompt = self.config.prompting.prompt
        return [
            Question(task=view.of(task), test=test, prompt=prompt, encoding=encoding)
            for view, encoding in self._views_and_encodings(task)
            for test in range(len(task.test))
        ]

    def pursue(self, inquiry: Question) -> None:
        inquiry.ask(self.chat)

    def vote(self, task: Task, inquiries: list[Question]) -> Result:
        views = [view for view, _ in self._views_and_encodings(task)]
        candidates = [CandidateSet() for _ in task.test]
        for number, question in enumerate(inquiries):
            view_index = number // len(task.test)
            grid = views[view_index].answer(question.grid, task)
            if grid is not None:
                candidates[question.test].add(grid).found[view_index] = 0.0

        def votes(candidate: Candidate) -> int:
            return len(candidate.found)

        # Ties stay in the order of asking.
        ranked = [sorted(rivals, key=votes, reverse=True) for rivals in candidates]
        return Result(task.id, ranked, search_views=views)

    def _views_and_encodings(self, task: Task) -> list[tuple[View, EncodingName]]:
        """The first view is the task as it is, which is all that Xu et al. ask."""
        config = self.config.prompting
        rng = seeded(self.seed, task.id, "prompting")
        views = draw_views(task, config.views, self.config.views, rng)
        views[0] = View(order=tuple(range(len(task.train))))
        return list(product(views, config.encodings))
