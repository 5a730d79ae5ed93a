"""The solvers that ask a chat model share this: finding the model, and many requests at once."""

import os
import shlex
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from arckit.candidates import Cost, Result
from arckit.chat import POLL_SECONDS, NoReply, Reply, TooLong
from arckit.chat.cache import Chat
from arckit.chat.identity import dependencies, find_path, find_program, hash_ahead
from arckit.chat.server import running
from arckit.config import Config
from arckit.solver import Budget, Description, FoundModel, Setup
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.support.settings import override
from arckit.tasks.task import Task, TaskSet


class ChatDescription(Description):
    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        name = os.fspath(model)
        if name in ("starter", ""):
            raise InputError(
                f"model: {self.name} needs a chat model: a folder or hub name, or with "
                "prompting.endpoint the name that the server knows"
            )
        prompting = config.prompting
        is_loaded_by_the_run = prompting.server or not prompting.endpoint
        source = _find_source(name) if is_loaded_by_the_run else name
        if prompting.server:
            if sys.platform == "win32":
                raise InputError(
                    "setting prompting.server: on Windows a run cannot start and end a server; "
                    "start it yourself, and set prompting.endpoint"
                )
            program = shlex.split(prompting.server)[0]
            if not find_program(program):
                raise InputError(f"setting prompting.server: found no program {program}")
        return FoundModel(source, identity=name, files=dependencies(source, prompting))

    @contextmanager
    def serving(self, setup: Setup, logs: Path, deadline: float) -> Iterator[Setup]:
        hash_ahead(setup.model, setup.config.prompting)
        if not setup.config.prompting.server:
            yield setup
            return
        with running(setup.model, setup.config.prompting, logs / "server.log", deadline) as url:
            yield replace(setup, config=override(setup.config, {"prompting.endpoint": url}))

    def warnings(self, cost: Cost) -> list[str]:
        count = cost.counts["cut_prompts"]
        if not count:
            return []
        return [f"the server read only part of {count} prompts; raise its context length"]


def _find_source(name: str) -> str:
    """Return a folder's full path. The name of a file or of a hub model stays as it is."""
    path = find_path(name)
    if not path and name.startswith((".", "/", "~")):
        raise InputError(f"{name}: no such model folder")
    return str(path.resolve()) if path and path.is_dir() else name


@dataclass(eq=False)
class Inquiry:
    """An inquiry is one line of asking about a task, which runs in a thread of its own."""

    counts: Counter[str] = field(default_factory=Counter)
    failure: NoReply | None = None

    def count(self, reply: Reply, **outcomes: bool) -> None:
        """Count the reply with its tokens, and each further outcome that is true of it."""
        self.counts.update(
            replies=1,
            cached=int(reply.cached),
            prompt_tokens=0 if reply.cached else reply.prompt_tokens,
            reply_tokens=0 if reply.cached else reply.reply_tokens,
            cut_off=int(reply.cut_off),
            cut_prompts=int(reply.is_prompt_cut),
            empty=int(reply.is_empty),
            **{name: int(is_true) for name, is_true in outcomes.items()},
        )

    def fail(self, failure: NoReply) -> None:
        self.failure = failure
        self.counts["failed"] += 1


InquiryT = TypeVar("InquiryT", bound=Inquiry)


@dataclass
class _Sent(Generic[InquiryT]):
    inquiry: InquiryT
    future: Future[None]
    is_counted: bool = False  # an earlier result for its task has its counts

    @property
    def has_raised(self) -> bool:
        return self.future.done() and self.future.exception() is not None


class ChatSolver(ABC, Generic[InquiryT]):
    """A subclass says which inquiries a task gets, how one is pursued, and how they vote."""

    def __init__(self, setup: Setup) -> None:
        self.config = setup.config
        self.seed = setup.seed
        self.on_progress = setup.on_progress
        self.chat = Chat(setup.model, self.config.prompting, setup.checkpoints or Path())
        self._pool = ThreadPoolExecutor(self.config.prompting.concurrency)
        self._sent: dict[str, list[_Sent[InquiryT]]] = {}  # by task id
        self._shard: Sequence[Task] = ()

    @abstractmethod
    def inquiries(self, task: Task) -> list[InquiryT]:
        """Return new inquiries, which are the same each time."""

    @abstractmethod
    def pursue(self, inquiry: InquiryT) -> None:
        """Ask the model, and note in the inquiry what it answered."""

    @abstractmethod
    def vote(self, task: Task, inquiries: list[InquiryT]) -> Result:
        """Turn the answers into candidates. At a deadline, some inquiries are still going on."""

    def describe(self) -> dict[str, Any]:
        return self.chat.client.description

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        self._shard = tasks
        return []

    def solve(
        self, task: Task, budget: Budget = Budget(), previous: Result | None = None
    ) -> Result:
        self._resend_those_that_raised(task)
        sent = self._send(task)
        self._send_ahead(task)
        waiting = Cost()
        with waiting.timing("search"):
            futures = [each.future for each in sent]
            while time.time() < budget.deadline and wait(futures, POLL_SECONDS).not_done:
                self.on_progress("asking", None)

        finished = [each for each in sent if each.future.done()]
        for each in finished:
            each.future.result()  # raises what its thread raised
        result = self.vote(task, [each.inquiry for each in sent])
        failures = [each.inquiry.failure for each in finished if each.inquiry.failure]
        result.problems += map(str, failures)
        is_worth_asking_again = any(not isinstance(failure, TooLong) for failure in failures)
        result.complete = len(finished) == len(sent) and not is_worth_asking_again
        result.cost = replace(self._take_cost(finished), search=waiting.search)
        return result

    def close(self) -> None:
        """Cancel the pending requests, and return once all threads and sandboxes have ended."""
        self.chat.cancelled.set()
        self._pool.shutdown(cancel_futures=True)

    def _send(self, task: Task) -> list[_Sent[InquiryT]]:
        if task.id not in self._sent:
            self._sent[task.id] = [self._submit(inquiry) for inquiry in self.inquiries(task)]
        return self._sent[task.id]

    def _send_ahead(self, task: Task) -> None:
        """A run hands over one task at a time, and one task alone would not fill the pool."""
        ids = [other.id for other in self._shard]
        if task.id in ids:
            later_tasks = self._shard[ids.index(task.id) + 1 :]
            for later in later_tasks[: self.config.prompting.concurrency]:
                self._send(later)

    def _resend_those_that_raised(self, task: Task) -> None:
        """Begin such an inquiry anew. The cache has the replies that it had got."""
        sent = self._sent.get(task.id, [])
        for index, old in enumerate(sent):
            if old.has_raised:
                inquiry = self.inquiries(task)[index]
                inquiry.counts = old.inquiry.counts  # those replies were paid for
                sent[index] = self._submit(inquiry)

    def _submit(self, inquiry: InquiryT) -> _Sent[InquiryT]:
        return _Sent(inquiry, self._pool.submit(self.pursue, inquiry))

    def _take_cost(self, finished: list[_Sent[InquiryT]]) -> Cost:
        """Return the cost of those inquiries that no result has counted yet."""
        counts: Counter[str] = Counter()
        for each in finished:
            if not each.is_counted:
                counts.update(each.inquiry.counts)
                each.is_counted = True
        return Cost(
            model_calls=counts["replies"] - counts["cached"],
            tokens=counts["prompt_tokens"] + counts["reply_tokens"],
            counts=counts,
        )
