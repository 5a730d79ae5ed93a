"""What the solvers that ask a chat model share: finding the model, and many requests at once."""

import os
import shlex
import shutil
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
from arckit.chat import NoReply, Reply, TooLong
from arckit.chat.cache import connect
from arckit.chat.server import running, search_path
from arckit.config import Config
from arckit.solver import Budget, Description, FoundModel, Setup
from arckit.support.errors import InputError
from arckit.support.files import PathLike
from arckit.support.settings import override
from arckit.tasks.task import Task, TaskSet


class ChatDescription(Description):
    def find_model(self, model: PathLike, config: Config, tasks: TaskSet) -> FoundModel:
        if (name := os.fspath(model)) in ("starter", ""):
            raise InputError(
                f"model: {self.name} needs a chat model: a folder or hub name, or with "
                "prompting.endpoint the name that the server knows"
            )
        is_here = config.prompting.server or not config.prompting.endpoint
        is_folder = is_here and Path(name).expanduser().is_dir()
        if is_here and name.startswith((".", "/", "~")) and not Path(name).expanduser().exists():
            raise InputError(f"{name}: no such model folder")
        program = next(iter(shlex.split(config.prompting.server)), None)
        if program and not shutil.which(program, path=search_path()):
            raise InputError(f"setting prompting.server: found no program {program}")
        return FoundModel(str(Path(name).expanduser().resolve()) if is_folder else name, name)

    @contextmanager
    def serving(self, setup: Setup, logs: Path, deadline: float) -> Iterator[Setup]:
        if not setup.config.prompting.server:
            yield setup
            return
        with running(setup.model, setup.config.prompting, logs / "server.log", deadline) as url:
            yield replace(setup, config=override(setup.config, {"prompting.endpoint": url}))

    def warnings(self, cost: Cost) -> list[str]:
        if not (count := cost.counts["cut_prompts"]):
            return []
        return [f"the server read only part of {count} prompts; raise its context length"]


@dataclass(eq=False)
class Inquiry:
    """One line of asking about a task, in a thread of its own."""

    counts: Counter[str] = field(default_factory=Counter)
    failure: NoReply | None = None

    def count(self, reply: Reply, **more: int) -> None:
        self.counts.update(
            replies=1,
            cached=reply.cached,
            prompt_tokens=reply.prompt_tokens * (not reply.cached),
            reply_tokens=reply.reply_tokens * (not reply.cached),
            cut_off=reply.cut_off,
            cut_prompts=reply.is_prompt_cut,
            empty=not (reply.text.strip() or reply.tool_calls),
            **more,
        )

    def fail(self, failure: NoReply) -> None:
        self.failure = failure
        self.counts.update(failed=1)


InquiryT = TypeVar("InquiryT", bound=Inquiry)


class ChatSolver(ABC, Generic[InquiryT]):
    def __init__(self, setup: Setup) -> None:
        self.config, self.seed, self.on_progress = setup.config, setup.seed, setup.on_progress
        self.chat = connect(setup.model, self.config.prompting, setup.checkpoints or Path())
        self._pool = ThreadPoolExecutor(self.config.prompting.concurrency)
        self._sent: dict[str, dict[InquiryT, Future[None]]] = {}
        self._shard: Sequence[Task] = ()
        self._reported: set[InquiryT] = set()

    @abstractmethod
    def inquiries(self, task: Task) -> list[InquiryT]: ...

    @abstractmethod
    def pursue(self, inquiry: InquiryT) -> None: ...

    @abstractmethod
    def vote(self, task: Task, inquiries: list[InquiryT]) -> Result:
        """At a deadline, some of them are still going on."""

    def describe(self) -> dict[str, Any]:
        return self.chat.client.description

    def prepare(self, tasks: Sequence[Task], budget: Budget = Budget()) -> list[float]:
        self._shard = tasks
        return []

    def solve(
        self, task: Task, budget: Budget = Budget(), previous: Result | None = None
    ) -> Result:
        sent, cost = self._send(task), Cost()
        self._send_ahead(task)
        with cost.timing("search"):
            while time.time() < budget.deadline and wait(sent.values(), 0.2).not_done:
                self.on_progress("asking", None)
        done = [inquiry for inquiry, future in sent.items() if future.done()]
        result = replace(self.vote(task, list(sent)), cost=cost, complete=len(done) == len(sent))
        for inquiry in done:
            sent[inquiry].result()
            if inquiry not in self._reported:  # an earlier, unfinished result has counted it
                self._reported.add(inquiry)
                cost.counts.update(inquiry.counts)
            if inquiry.failure:
                result.problems.append(str(inquiry.failure))
                result.complete &= isinstance(inquiry.failure, TooLong)
        cost.model_calls = cost.counts["replies"] - cost.counts["cached"]
        cost.tokens = cost.counts["prompt_tokens"] + cost.counts["reply_tokens"]
        return result

    def _send(self, task: Task) -> dict[InquiryT, Future[None]]:
        if task.id not in self._sent:
            self._sent[task.id] = {
                x: self._pool.submit(self.pursue, x) for x in self.inquiries(task)
            }
        return self._sent[task.id]

    def _send_ahead(self, task: Task) -> None:
        """A run hands over one task at a time, and one task alone would not fill the pool."""
        ids = [other.id for other in self._shard]
        if task.id in ids:
            for later in self._shard[ids.index(task.id) + 1 :][: self.config.prompting.concurrency]:
                self._send(later)
