"""The reply cache and the token budget, which wrap either client."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from threading import Condition

from filelock import FileLock

from arckit.chat import Client, NoReply, Reply, Request
from arckit.config import PromptingConfig
from arckit.support import files
from arckit.support.manifest import make_folder
from arckit.support.seeds import stable_hash

_AT_THE_CAP = "the cap of {} tokens is reached; raise prompting.token_cap"


class TokenBudget:
    """Keeps the tokens of all workers and all starts of a run under a cap. 0 is no cap."""

    def __init__(self, cap: int, ledger: Path) -> None:
        self.cap, self.ledger = cap, ledger
        self._settled, self._open = Condition(), 0

    @contextmanager
    def paying(self, most: int) -> Iterator[list[int]]:
        """Sets `most` aside. What is put into the list is charged, and the rest comes back."""
        with self._settled:
            while not self._charge(most):
                if not self._open:
                    raise NoReply(_AT_THE_CAP.format(self.cap))
                self._settled.wait()
            self._open += 1
        charges: list[int] = []
        try:
            yield charges
        finally:
            with self._settled:
                self._open -= 1
                self._settled.notify_all()
                self._charge(sum(charges) - most, always=True)

    def _charge(self, tokens: int, always: bool = False) -> bool:
        with FileLock(self.ledger.with_suffix(".lock")):
            spent = files.read_versioned(self.ledger)["tokens"] if self.ledger.exists() else 0
            if granted := always or not self.cap or spent + tokens <= self.cap:
                files.write_versioned(self.ledger, {"tokens": spent + tokens})
        return granted


class Chat:
    """A client that is never asked the same thing twice, by any run on this machine."""

    def __init__(self, client: Client, config: PromptingConfig, folder: Path) -> None:
        self.client, self.config = client, config
        self._budget = TokenBudget(config.token_cap, folder / "tokens-spent.json")
        self._cache = Path(config.cache or files.cache_folder() / "replies").expanduser()
        make_folder(self._cache)

    def ask(self, request: Request) -> Reply:
        options = self.config.temperature, self.config.max_reply_tokens
        more = (request.tools, request.attempt) if request.tools or request.attempt else ()
        key = stable_hash(self.client.identity, options, request.messages, *more)
        path = self._cache / f"{key}.json"
        with FileLock(path.with_suffix(".lock")):  # another worker may be asking just this
            with suppress(ValueError):  # not there, or damaged
                known = _checked(files.read_as(Reply, path), request)
                # Of a failure in an old entry, only the missing count of tokens is left to see.
                if _is_sound(known) and (known.is_checked or known.reply_tokens):
                    return replace(known, cached=True)
            # No token is shorter than a byte, and the JSON's own marks outweigh a chat template's.
            most = len(json.dumps([request.messages, *more])) + self.config.max_reply_tokens
            with self._budget.paying(most) as charges:
                reply = _checked(self.client.ask(request), request)
                charges.append(reply.prompt_tokens + reply.reply_tokens or most)
                if _is_sound(reply):
                    files.try_to_write(path, replace(reply, is_checked=True))
        return reply


def _checked(reply: Reply, request: Request) -> Reply:
    """Tokenizers join three digits at most, and do not join cells across a separator."""
    text = "".join(message["content"] for message in request.messages)
    fewest = max(len(re.findall(r"\d{1,3}", text)), text.count("|") + text.count(","))
    return replace(reply, is_prompt_cut=0 < reply.prompt_tokens < fewest / 2)


def _is_sound(reply: Reply) -> bool:
    return bool(reply.text.strip() or reply.tool_calls) and not reply.is_prompt_cut


def connect(model: str, config: PromptingConfig, folder: Path) -> Chat:
    if config.endpoint:
        from arckit.chat.remote import RemoteClient

        return Chat(RemoteClient(model, config), config, folder)
    from arckit.chat.local import LocalClient

    return Chat(LocalClient(model, config), config, folder)
