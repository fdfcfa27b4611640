"""The one exit of a site. Whatever leaves is one of four kinds of content, and passes here."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tersefed_core.aggregation.replies import ReplyLayout
from tersefed_core.codecs.codec import Codec
from tersefed_core.documents import Document
from tersefed_core.errors import NonFiniteError
from tersefed_core.protocol.messages import Error, Kind, Message, payloads_of_document
from tersefed_core.tasks.agreement import Summary

log = logging.getLogger("tersefed.site")


@dataclass(slots=True)
class Contribution:
    """The site's own values for a round, a query or a report, not yet weighted."""

    values: Mapping[str, Any]
    layout: ReplyLayout
    share: float = 1.0
    codecs: Sequence[Codec] = ()


@dataclass(slots=True)
class Introduction:
    """The summary of the site's data, and the epoch and round that its replica is at."""

    summary: Summary
    epoch: int
    round: int


@dataclass(slots=True)
class Failure:
    """Why the site has no answer, in words that quote no data."""

    action: Error
    text: str


@dataclass(slots=True)
class Signal:
    """A reply that is only its kind, such as LOST."""

    kind: Kind
    action: int = 0


Content = Contribution | Introduction | Failure | Signal


@dataclass(frozen=True)
class Release:
    """One message that is about to leave, with what asked for it and what it was made of."""

    request: Message
    content: Content
    message: Message


_UNSAVED = Failure(Error.IN_TASK, "It cannot write to its disk, so it sends nothing. Free space.")


class Gate:
    """Makes the messages of one site.

    Each goes to `save` before it is returned. If that raises OSError, the message never leaves, and
    the coordinator gets one fixed sentence in its place.
    """

    def __init__(self, save: Callable[[Release], None] | None = None) -> None:
        self._save = save

    def release(self, request: Message, content: Content) -> Message:
        message = _message(request, content)
        if self._save:
            try:
                self._save(Release(request, content, message))
            except OSError as error:
                log.error("Nothing is sent, as it cannot be saved first: %s", error)
                return _message(request, _UNSAVED)
        return message


def _message(request: Message, content: Content) -> Message:
    if isinstance(content, Contribution):
        try:
            return content.layout.write(request, content.values, content.share, content.codecs)
        except NonFiniteError:
            content = Signal(Kind.NON_FINITE)
    if isinstance(content, Introduction):
        payloads = payloads_of_document(content.summary.to_document())
        return Message(Kind.OPEN, request.run, content.epoch, content.round, 0, payloads)
    number = request.run, request.epoch, request.round
    if isinstance(content, Failure):
        payloads = payloads_of_document(Document({"text": content.text}))
        return Message(Kind.ERROR, *number, content.action, payloads)
    return Message(content.kind, *number, content.action)
