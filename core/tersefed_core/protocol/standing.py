"""The NOTICEs between a site and the coordinator, which belong to no run."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from tersefed_core.documents import Document
from tersefed_core.errors import PacketError, printable
from tersefed_core.protocol.messages import Kind, Message, payloads_of_document

MOST_HELD = 100
"""How many runs may wait for one owner."""
_Text = Annotated[str, Field(max_length=1000), AfterValidator(printable)]
_Epsilon = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Standing(BaseModel):
    """What a site's owner has decided, as far as the coordinator has to know. Runs go by uid."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    paused: _Text = ""
    """If it is, a phrase like "paused by its owner"."""
    undecided: Annotated[list[_Text], Field(max_length=2 * MOST_HELD)] = []
    refused: Annotated[dict[_Text, _Text], Field(max_length=2 * MOST_HELD)] = {}
    """Each with a clause like "its owner refused the job"."""
    max_epsilon: _Epsilon | None = None
    epsilon_left: _Epsilon | None = None

    def hold(self, uid: str) -> str:
        """Why the site does not work for that run yet, or nothing if it does."""
        return self.paused or ("its owner has yet to approve" if uid in self.undecided else "")

    def notice(self) -> Message:
        return _notice(Document(self.model_dump(exclude_defaults=True)))

    @classmethod
    def parse(cls, notice: Message) -> Self:
        try:
            return cls.model_validate(notice.document().fields)
        except ValidationError:
            raise PacketError("its notice is malformed") from None


WILLING = Standing.model_construct()
"""That of a site which has said nothing."""


def notice_of_ended(uids: Iterable[str]) -> Message:
    """From the coordinator: these runs no longer wait for the owner."""
    return _notice(Document({"ended": sorted(uids)}))


def ended_in(notice: Message) -> list[str]:
    ended = notice.document().fields.get("ended")
    return [*map(str, ended)] if isinstance(ended, list) else []


def _notice(document: Document) -> Message:
    return Message(Kind.NOTICE, 0, payloads=payloads_of_document(document))
