"""Put the reply cache and the token budget around either client."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Event

from filelock import FileLock, Timeout

from arckit.chat import POLL_SECONDS, Cancelled, Client, Reply, Request
from arckit.chat.tokens import TokenBudget
from arckit.config import PromptingConfig
from arckit.support.files import cache_folder, read_as, try_to_write
from arckit.support.manifest import make_folder
from arckit.support.seeds import stable_hash


class Chat:
    """This never asks a model the same thing twice, in any run on this machine.

    Several threads may ask at once. While `cancelled` is set, their requests raise `Cancelled`.
    The count of spent tokens is kept in `folder`.
    """

    def __init__(self, model: str, config: PromptingConfig, folder: Path) -> None:
        self.config = config
        self.cancelled = Event()
        self._budget = TokenBudget(config.token_cap, folder)
        self.client = _make_client(model, config, self.cancelled)
        self._cache = Path(config.cache or cache_folder() / "replies").expanduser()
        make_folder(self._cache)
        self.identify_model()

    def identify_model(self) -> None:
        """Look at the model's files as they are now. Replies are cached under what was found."""
        self._identity = self.client.identify()

    def ask(self, request: Request) -> Reply:
        options = (self.config.temperature, self.config.max_reply_tokens)
        key = stable_hash(self._identity, options, *_parts(request))
        entry = self._cache / f"{key}.json"
        with self._holding(entry):  # another worker may be asking just this
            known = _read_entry(entry, request)
            if known:
                return known
            reply = self._pay_and_ask(request)
            if _is_sound(reply):
                try_to_write(entry, replace(reply, is_checked=True))
            return reply

    @contextmanager
    def _holding(self, entry: Path) -> Iterator[None]:
        lock = FileLock(entry.with_suffix(".lock"))
        while not lock.is_locked:
            if self.cancelled.is_set():
                raise Cancelled
            with suppress(Timeout):
                lock.acquire(timeout=POLL_SECONDS)
        try:
            yield
        finally:
            lock.release()

    def _pay_and_ask(self, request: Request) -> Reply:
        # No token is shorter than a byte, and the JSON's own marks outweigh a chat template's.
        most = len(json.dumps(_parts(request))) + self.config.max_reply_tokens
        used = 0  # a request that fails costs nothing
        self._budget.reserve(most)
        try:
            reply = self.client.ask(request)
            used = (reply.prompt_tokens + reply.reply_tokens) or most
            return _check_prompt(reply, request)
        except Cancelled:
            used = most  # the server may have done all the work
            raise
        finally:
            self._budget.settle(most, used)


def _make_client(model: str, config: PromptingConfig, cancelled: Event) -> Client:
    """Import only the client that is needed, as one loads openai and the other torch."""
    if config.endpoint:
        from arckit.chat.remote import RemoteClient

        return RemoteClient(model, config, cancelled)
    from arckit.chat.local import LocalClient

    return LocalClient(model, config, cancelled)


def _parts(request: Request) -> list[object]:
    """Return the request as it goes into the keys of the cache, which must never change."""
    if request.tools or request.sample:
        return [request.messages, request.tools, request.sample]
    return [request.messages]


def _read_entry(entry: Path, request: Request) -> Reply | None:
    try:
        reply = _check_prompt(read_as(Reply, entry), request)
    except ValueError:  # it is not there, or damaged
        return None
    # In an unchecked entry, a failure shows only by its missing count of tokens.
    may_be_failure = not reply.is_checked and not reply.reply_tokens
    if may_be_failure or not _is_sound(reply):
        return None
    return replace(reply, cached=True)


def _check_prompt(reply: Reply, request: Request) -> Reply:
    """Mark the reply if the server counted far fewer tokens than the prompt must have."""
    text = "".join(message["content"] for message in request.messages)
    # Tokenizers join three digits at most, and do not join cells across a separator.
    numbers = len(re.findall(r"\d{1,3}", text))
    separators = text.count("|") + text.count(",")
    fewest_tokens = max(numbers, separators)
    return replace(reply, is_prompt_cut=0 < reply.prompt_tokens < fewest_tokens / 2)


def _is_sound(reply: Reply) -> bool:
    return not reply.is_empty and not reply.is_prompt_cut
