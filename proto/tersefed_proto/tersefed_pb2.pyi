from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Frame(_message.Message):
    __slots__ = ("kind", "run", "epoch", "round", "action", "payloads", "scalars", "since", "silent", "sizes", "chunk", "ticket")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ROUND: _ClassVar[Frame.Kind]
        OPEN: _ClassVar[Frame.Kind]
        BEGIN: _ClassVar[Frame.Kind]
        SNAPSHOT: _ClassVar[Frame.Kind]
        PROBE: _ClassVar[Frame.Kind]
        REPORT: _ClassVar[Frame.Kind]
        CLOSE: _ClassVar[Frame.Kind]
        ERROR: _ClassVar[Frame.Kind]
        NON_FINITE: _ClassVar[Frame.Kind]
        LOST: _ClassVar[Frame.Kind]
        QUERY: _ClassVar[Frame.Kind]
        KEYS: _ClassVar[Frame.Kind]
        UNMASK: _ClassVar[Frame.Kind]
        NOTICE: _ClassVar[Frame.Kind]
        HURRY: _ClassVar[Frame.Kind]
    ROUND: Frame.Kind
    OPEN: Frame.Kind
    BEGIN: Frame.Kind
    SNAPSHOT: Frame.Kind
    PROBE: Frame.Kind
    REPORT: Frame.Kind
    CLOSE: Frame.Kind
    ERROR: Frame.Kind
    NON_FINITE: Frame.Kind
    LOST: Frame.Kind
    QUERY: Frame.Kind
    KEYS: Frame.Kind
    UNMASK: Frame.Kind
    NOTICE: Frame.Kind
    HURRY: Frame.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    PAYLOADS_FIELD_NUMBER: _ClassVar[int]
    SCALARS_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    SILENT_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    kind: Frame.Kind
    run: int
    epoch: int
    round: int
    action: int
    payloads: _containers.RepeatedScalarFieldContainer[bytes]
    scalars: _containers.RepeatedScalarFieldContainer[float]
    since: int
    silent: bool
    sizes: _containers.RepeatedScalarFieldContainer[int]
    chunk: bytes
    ticket: int
    def __init__(self, kind: _Optional[_Union[Frame.Kind, str]] = ..., run: _Optional[int] = ..., epoch: _Optional[int] = ..., round: _Optional[int] = ..., action: _Optional[int] = ..., payloads: _Optional[_Iterable[bytes]] = ..., scalars: _Optional[_Iterable[float]] = ..., since: _Optional[int] = ..., silent: bool = ..., sizes: _Optional[_Iterable[int]] = ..., chunk: _Optional[bytes] = ..., ticket: _Optional[int] = ...) -> None: ...

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Name(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class RunNumber(_message.Message):
    __slots__ = ("run",)
    RUN_FIELD_NUMBER: _ClassVar[int]
    run: int
    def __init__(self, run: _Optional[int] = ...) -> None: ...

class Names(_message.Message):
    __slots__ = ("names",)
    NAMES_FIELD_NUMBER: _ClassVar[int]
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...

class ModelRequest(_message.Message):
    __slots__ = ("run", "now")
    RUN_FIELD_NUMBER: _ClassVar[int]
    NOW_FIELD_NUMBER: _ClassVar[int]
    run: int
    now: bool
    def __init__(self, run: _Optional[int] = ..., now: bool = ...) -> None: ...

class RunNumbers(_message.Message):
    __slots__ = ("runs",)
    RUNS_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, runs: _Optional[_Iterable[int]] = ...) -> None: ...

class Json(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class EnrolRequest(_message.Message):
    __slots__ = ("secret_hash",)
    SECRET_HASH_FIELD_NUMBER: _ClassVar[int]
    secret_hash: str
    def __init__(self, secret_hash: _Optional[str] = ...) -> None: ...

class InviteRequest(_message.Message):
    __slots__ = ("name", "role", "valid_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    VALID_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    role: str
    valid_seconds: float
    def __init__(self, name: _Optional[str] = ..., role: _Optional[str] = ..., valid_seconds: _Optional[float] = ...) -> None: ...

class Invitation(_message.Message):
    __slots__ = ("token",)
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    token: str
    def __init__(self, token: _Optional[str] = ...) -> None: ...

class SubmitPart(_message.Message):
    __slots__ = ("job_json", "init_model", "last")
    JOB_JSON_FIELD_NUMBER: _ClassVar[int]
    INIT_MODEL_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    job_json: str
    init_model: bytes
    last: bool
    def __init__(self, job_json: _Optional[str] = ..., init_model: _Optional[bytes] = ..., last: bool = ...) -> None: ...

class DeleteRequest(_message.Message):
    __slots__ = ("runs", "older_than_seconds", "dry_run")
    RUNS_FIELD_NUMBER: _ClassVar[int]
    OLDER_THAN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DRY_RUN_FIELD_NUMBER: _ClassVar[int]
    runs: _containers.RepeatedScalarFieldContainer[int]
    older_than_seconds: float
    dry_run: bool
    def __init__(self, runs: _Optional[_Iterable[int]] = ..., older_than_seconds: _Optional[float] = ..., dry_run: bool = ...) -> None: ...

class AuditRequest(_message.Message):
    __slots__ = ("after_id", "since")
    AFTER_ID_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    after_id: int
    since: float
    def __init__(self, after_id: _Optional[int] = ..., since: _Optional[float] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ("ended_runs",)
    ENDED_RUNS_FIELD_NUMBER: _ClassVar[int]
    ended_runs: int
    def __init__(self, ended_runs: _Optional[int] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("run", "wait_seconds", "after_event", "measured_since")
    RUN_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    AFTER_EVENT_FIELD_NUMBER: _ClassVar[int]
    MEASURED_SINCE_FIELD_NUMBER: _ClassVar[int]
    run: int
    wait_seconds: float
    after_event: int
    measured_since: int
    def __init__(self, run: _Optional[int] = ..., wait_seconds: _Optional[float] = ..., after_event: _Optional[int] = ..., measured_since: _Optional[int] = ...) -> None: ...

class CurveRequest(_message.Message):
    __slots__ = ("run", "after_round", "with_sites")
    RUN_FIELD_NUMBER: _ClassVar[int]
    AFTER_ROUND_FIELD_NUMBER: _ClassVar[int]
    WITH_SITES_FIELD_NUMBER: _ClassVar[int]
    run: int
    after_round: int
    with_sites: bool
    def __init__(self, run: _Optional[int] = ..., after_round: _Optional[int] = ..., with_sites: bool = ...) -> None: ...

class CurveBlock(_message.Message):
    __slots__ = ("values", "sites")
    VALUES_FIELD_NUMBER: _ClassVar[int]
    SITES_FIELD_NUMBER: _ClassVar[int]
    values: bytes
    sites: bytes
    def __init__(self, values: _Optional[bytes] = ..., sites: _Optional[bytes] = ...) -> None: ...

class FilePart(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...
