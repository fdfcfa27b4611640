"""A small file of JSON in the site's folder, which is replaced whole."""

import json
from pathlib import Path
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from tersefed_core.errors import InputError, too_new
from tersefed_core.files import replacing

FORMAT = 1


class Stored(BaseModel):
    """Its defaults are what an absent file means."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    file: ClassVar[str]
    if_deleted: ClassVar[str]

    @classmethod
    def load(cls, state: Path) -> Self:
        path = state / cls.file
        try:
            fields = json.loads(path.read_bytes())
            if fields.pop("format") > FORMAT:
                raise too_new(path)
            return cls.model_validate(fields)
        except FileNotFoundError:
            return cls()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{path} is damaged. Restore it, or delete it: {cls.if_deleted}."
            ) from None

    def save(self, state: Path) -> None:
        with replacing(state / self.file) as scratch:
            scratch.write_text(json.dumps({"format": FORMAT} | self.model_dump(), indent=1))
