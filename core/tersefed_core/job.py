"""A job: the task to solve, and anything the user cares to say about how."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from math import isfinite
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticSerializationError, to_jsonable_python

from tersefed_core.errors import InputError, suggest
from tersefed_core.methods import METHODS
from tersefed_core.methods.method import MethodSettings
from tersefed_core.privacy.settings import Privacy
from tersefed_core.sections import Section, plain
from tersefed_core.tasks import TASKS
from tersefed_core.tasks.agreement import TaskSpec
from tersefed_core.toml_text import MAX_DEPTH, parse_toml

MAX_JOB_BYTES = 1 << 20
_TOML_VALUE = re.compile(r"""[-+\d"'\[{]|(true|false|inf|nan)\b""")
"""How one starts. Other texts are held to none of TOML's limits."""
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""What could move a terminal's cursor, forge a line or turn text round. Scripts need the rest."""


class MethodChoice(MethodSettings):
    """[method] as written. Keys beyond the common ones are checked once the method is known."""

    model_config = ConfigDict(extra="allow")

    @field_validator("name")
    @classmethod
    def _known(cls, name: str) -> str:
        return "auto" if plain(name) == "auto" else METHODS.canonical(name)

    @field_validator("codec_up", "codec_down")
    @classmethod
    def _lower_case(cls, spec: str | dict[str, str]) -> str | dict[str, str]:
        if isinstance(spec, str):
            return spec.strip().lower()
        return {site: codec.strip().lower() for site, codec in spec.items()}


class Sites(Section):
    """A job's [sites] section: who takes part, and how long the run waits for them."""

    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    names: Annotated[list[str], Field(min_length=1)] | None = None
    quorum: PositiveInt | None = None
    deadline: NonNegativeFloat = 60.0
    max_wait: PositiveFloat | None = None
    max_share: Annotated[float, Field(gt=0, le=1)] | None = None
    """The most that one site may weigh in the model, whatever its rows."""

    def chosen(self, known: list[str]) -> list[str]:
        for name in set(self.names or ()) - set(known):
            hint = suggest(name, known) if known else "Invite it first."
            raise InputError(
                f"sites.names has '{name}', which is not a site of this coordinator. {hint}"
            )
        return sorted(set(self.names or known))


class Stop(Section):
    """A job's [stop] section: when the run ends, and which model it keeps."""

    tolerance: Annotated[float, Field(ge=0, lt=1)] | None = None
    rounds: NonNegativeInt | None = None
    """The most rounds. The default depends on the method, and 0 only evaluates."""
    maximise: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    minimise: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """The metric by which the best model is kept."""
    patience: PositiveInt | None = None
    """The run ends once that metric has not improved for this many rounds."""

    @property
    def metric(self) -> str | None:
        return self.maximise or self.minimise

    @property
    def metric_key(self) -> str:
        """The key that names the metric, for messages."""
        return "maximise" if self.maximise else "minimise"

    @model_validator(mode="after")
    def _one_metric(self) -> Self:
        if self.maximise and self.minimise:
            raise ValueError("has both maximise and minimise. Keep one")
        if self.patience and not self.metric:
            raise ValueError('patience needs a metric. Add one, as in minimise = "test_loss"')
        return self


class Report(Section):
    """A job's [report] section: how often the metrics are measured."""

    every: NonNegativeInt = 0
    """Rounds between measurements of the task's metrics. 0 measures only at the end."""


class Job(Section):
    """What to solve and how. It holds no path and no code."""

    name: Annotated[str, Field(max_length=200)] = "job"
    seed: NonNegativeInt = 0
    task: SerializeAsAny[TaskSpec]
    method: MethodChoice = MethodChoice()
    sites: Sites = Sites()
    stop: Stop = Stop()
    report: Report = Report()
    privacy: Privacy = Privacy()

    @field_validator("name")
    @classmethod
    def _plain_name(cls, name: str) -> str:
        if _CONTROL.search(name):
            raise ValueError("should have no control character, such as a line break or a tab")
        return name

    @model_validator(mode="before")
    @classmethod
    def _parse_sections(cls, values: Any) -> Any:
        """Parses each section by itself, so that an error names the section."""
        if not isinstance(values, Mapping):
            return values
        known: dict[str, type[Section]]
        known = {"method": MethodChoice, "sites": Sites, "stop": Stop, "report": Report}
        known["privacy"] = Privacy
        parsed = dict(values)
        for key, value in values.items():
            name = plain(key)
            if name == "task":
                parsed[key] = parse_task(value)
            elif name in known:
                if not isinstance(value, Mapping | Section):
                    raise InputError(f"{name} is a section. Write [{name}], with its keys below.")
                parsed[key] = known[name].parse(value, name)
        keys = {plain(key): key for key in parsed}
        if {"task", "privacy"} <= keys.keys() and parsed[keys["privacy"]].epsilon:
            parsed[keys["task"]] = parsed[keys["task"]].private()
        return parsed

    @classmethod
    def load(cls, source: "JobSource", sets: Iterable[str] = ()) -> Self:
        """A job from a TOML file or a dict, changed by texts such as "stop.rounds=50"."""
        if isinstance(source, str | Path):
            values = _read_toml(Path(source))
        elif isinstance(source, Job | Mapping):
            values = source.as_given() if isinstance(source, Job) else _as_json(source)
        else:
            raise InputError(f"A job is a TOML file or a dict, and not a {type(source).__name__}.")
        for assignment in sets:
            _assign(values, assignment)
        return cls.parse(_as_json(values), "")

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> Self:
        """A job that a coordinator has accepted. Earlier versions took any name."""
        name = {"name": _CONTROL.sub(" ", values["name"])} if "name" in values else {}
        return cls.load({**values, **name})

    def as_given(self) -> dict[str, Any]:
        """Only what the user wrote, which parses to the same job."""
        return self.model_dump(mode="json", exclude_unset=True)

    def as_asked(self) -> dict[str, Any]:
        """What sites are told: the seed, the task as written, and all else that is no default."""
        asked = self.model_dump(mode="json", exclude_defaults=True)
        return asked | {
            "task": self.task.model_dump(mode="json", exclude_unset=True),
            "seed": self.seed,
        }

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


JobSource = str | Path | Mapping[str, Any] | Job


def parse_task(values: Any) -> TaskSpec:
    if isinstance(values, TaskSpec):
        return values
    keys = {plain(key): key for key in values} if isinstance(values, Mapping) else {}
    if "kind" not in keys:
        raise InputError(
            'The job needs a [task] section with kind = "logistic", "linear", "bilinear" or '
            '"custom".'
        )
    kind = TASKS.canonical(str(values[keys["kind"]]))
    return TASKS.find(kind).parse({**values, keys["kind"]: kind}, "task")


def _as_json(value: Any, *keys: str) -> Any:
    """A copy that travels to the sites unchanged."""
    if len(keys) > MAX_DEPTH:
        raise InputError(f"The job is nested too deeply: over {MAX_DEPTH} levels.")
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _as_json(each, *keys, str(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each, *keys, str(index)) for index, each in enumerate(value)]
    wrong = f"In the job, {'.'.join(keys)} = {value!r:.60}: should be"
    if isinstance(value, float) and not isfinite(value):
        raise InputError(f"{wrong} a finite number.")
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        raise InputError(f"{wrong} a number, a text, a list or a dict.") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JOB_BYTES + 1)  # a pipe has no size to ask for
        if len(content) > MAX_JOB_BYTES:
            raise InputError(
                f"{path} is over 1 MiB, which is too large for a job file. Give the job's TOML "
                "file."
            )
        text = re.sub("\r\n?", "\n", content.decode("utf-8-sig"))
        values = parse_toml(text, f"The job file {path}")
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The job file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        curly = any(quote in text for quote in "“”‘’")
        hint = 'Use straight quotes (")' if curly else 'Write key = "text", with the quotes'
        raise InputError(f"The job file {path} is not valid TOML: {error}. {hint}.") from None
    if "name" not in map(plain, values):
        values["name"] = _CONTROL.sub(" ", path.stem)
    return values


def _assign(values: dict[str, Any], assignment: str) -> None:
    path, equals, text = assignment.partition("=")
    if not equals or not path.strip():
        raise InputError(f"--set needs section.key=value, but got '{assignment}'.")
    value = text.strip()  # a bare word, since shells eat quotes
    if _TOML_VALUE.match(value):
        with suppress(tomllib.TOMLDecodeError):
            value = parse_toml(f"value = {text}", f"--set {path:.60}: the value")["value"]
    *sections, key = (part.strip() for part in path.split("."))
    for section in sections:
        values = values.setdefault(_spelled(section, values), {})
        if not isinstance(values, dict):
            raise InputError(f"--set {assignment}: '{section}' is not a section.")
    values[_spelled(key, values)] = value


def _spelled(key: str, values: Mapping[str, Any]) -> str:
    """`key` as the job already spells it."""
    return next((written for written in values if plain(written) == plain(key)), key)
