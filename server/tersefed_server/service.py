"""The gRPC calls. Each names the roles that may make it, and is checked every time."""

import asyncio
import json
import sqlite3
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import grpc

from tersefed_core.codecs import self_test
from tersefed_core.errors import DamagedError, InputError, no_such_run
from tersefed_core.job import Job
from tersefed_core.memory import show_size
from tersefed_core.results import MODEL, load_model, save_model
from tersefed_proto import service
from tersefed_proto import tersefed_pb2 as pb
from tersefed_proto.frames import CHUNK_BYTES
from tersefed_proto.identity import Identity
from tersefed_server.audit import Audit
from tersefed_server.callers import REVOKED, Callers, RefusedError
from tersefed_server.connections import Connections
from tersefed_server.database import damaged
from tersefed_server.disk import WRITE_ERRORS, Disk
from tersefed_server.member_views import MemberViews
from tersefed_server.redaction import model_for
from tersefed_server.scheduler import Scheduler
from tersefed_server.spool import Spool
from tersefed_server.store import Store
from tersefed_server.streams import Context, Stream
from tersefed_server.views import Views

MAX_WAIT_SECONDS = 30.0

_OPERATORS, _READERS = ("operator",), ("operator", "viewer")
_ANYONE = (*_READERS, "site")
"""A site is answered only about its own runs."""
ROLES: dict[str, tuple[str, ...]] = {
    "Enrol": (),  # the token is checked by the call itself
    "Work": ("site",),
    "Invite": _OPERATORS,
    "Revoke": _OPERATORS,
    "Submit": _OPERATORS,
    "Stop": _OPERATORS,
    "Delete": _OPERATORS,
    "Audit": _OPERATORS,
    "Status": _ANYONE,
    "Describe": _ANYONE,
    "Site": _READERS,
    "Curve": _ANYONE,
    "Model": _ANYONE,
}


@dataclass
class Service:
    """The coordinator's end of every gRPC call."""

    folder: Path
    callers: Callers
    store: Store
    sites: Connections
    scheduler: Scheduler
    views: Views
    trail: Audit
    disk: Disk
    spool: Spool
    template: Identity
    """What every join token shares: the advertised address and the authority."""

    def handler(self) -> grpc.GenericRpcHandler:
        handlers = {
            name: getattr(grpc, f"{call.shape}_rpc_method_handler")(
                self._guarded(getattr(self, name.lower()), ROLES[name]),
                request_deserializer=service.parser(call.request),
                response_serializer=service.serialiser(call.response),
            )
            for name, call in service.CALLS.items()
        }
        return grpc.method_handlers_generic_handler(service.SERVICE_NAME, handlers)

    def _guarded(
        self, call: Callable[[Any, Context], Awaitable[Any]], roles: tuple[str, ...]
    ) -> Callable[[Any, Context], Awaitable[Any]]:
        async def guarded(request: Any, context: Context) -> Any:
            try:
                caller = self.callers.identify(_secret(context)) if roles else None
                if (spoken := _metadata(context, service.PROTOCOL_KEY)) != service.PROTOCOL:
                    await context.abort(grpc.StatusCode.FAILED_PRECONDITION, _mismatch(spoken))
                if caller and caller.role not in roles:
                    await context.abort(
                        grpc.StatusCode.PERMISSION_DENIED,
                        f"This identity's role is {caller.role}, and that needs "
                        f"{' or '.join(roles)}. Use the state folder of an identity with that "
                        "role.",
                    )
                return await call(request, context)
            except RefusedError as error:
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
            except DamagedError as error:
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
            except InputError as error:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:1000])
            except WRITE_ERRORS as error:
                if type(error) is sqlite3.DatabaseError:
                    await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(damaged("A page")))
                await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, _no_space(error))
            finally:
                if roles in (_OPERATORS, ()):
                    self.trail.flush()

        return guarded

    def _who(self, context: Context) -> str:
        """Ask again after each wait, as the caller may have been revoked meanwhile."""
        return self.callers.identify(_secret(context)).name

    def _member(self, context: Context) -> MemberViews | None:
        """None unless the caller is a site."""
        if (caller := self.callers.identify(_secret(context))).role != "site":
            return None
        return MemberViews(self.views, caller.name, self.trail.last_revoked(caller.name))

    async def enrol(self, request: pb.EnrolRequest, context: Context) -> pb.Nothing:
        if name := self.callers.enrol(_secret(context), request.secret_hash):
            reason = "A newer worker enrolled under this name, so this identity is no longer valid."
            self.sites.cut(name, grpc.StatusCode.UNAUTHENTICATED, reason)
        return pb.Nothing()

    async def work(self, frames: object, context: Context) -> None:
        if _metadata(context, service.CODECS_KEY) not in ("", self_test()):
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                "This worker's codecs do not give the same bytes as the coordinator's. Install "
                "the same version of tersefed on both.",
            )
        # Left to the first write, this could race with the status of a stream that ends at once.
        await context.send_initial_metadata(())
        stream = Stream(
            self._who(context), _metadata(context, service.DAEMON_KEY), context, self.spool
        )
        self.sites.attach(stream)
        try:
            code, reason = await stream.carry(self.scheduler.deliver)
        finally:
            self.sites.detach(stream)
        context.set_code(code)
        context.set_details(reason)

    async def invite(self, request: pb.InviteRequest, context: Context) -> pb.Invitation:
        who = self._who(context)
        secret = self.callers.invite(request.name, request.role, request.valid_seconds, who)
        token = replace(self.template, name=request.name, role=request.role, secret=secret)  # type: ignore[arg-type]
        return pb.Invitation(token=token.as_token())

    async def revoke(self, request: pb.Name, context: Context) -> pb.Names:
        name = request.name
        self.callers.revoke(name, self._who(context))
        try:
            return pb.Names(names=self.disk.urgently(self.callers.save_revocations))
        except WRITE_ERRORS as error:
            text = f"{name} is shut out, but a restart would undo that until it can be saved."
            await context.abort(grpc.StatusCode.ABORTED, f"{text} {_no_space(error)}")
        finally:
            self.sites.cut(name, grpc.StatusCode.UNAUTHENTICATED, REVOKED)
            self.scheduler.expel(name, "it was revoked")

    async def submit(self, parts: AsyncIterator[pb.SubmitPart], context: Context) -> pb.RunNumber:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            init = Path(scratch, "init")
            job = await _receive(parts, init, self.scheduler.memory.limit // 2)
            if has_init := init.stat().st_size > 0:
                try:
                    await asyncio.to_thread(load_model, init)
                except DamagedError:
                    raise InputError(
                        "The model to start from arrived damaged. Check the file given to "
                        "--init, and submit the job again."
                    ) from None
            number = self.scheduler.submit(job, init if has_init else None, self._who(context))
            return pb.RunNumber(run=number)

    async def stop(self, request: pb.RunNumber, context: Context) -> pb.Nothing:
        self.disk.urgently(partial(self.scheduler.stop, request.run))
        self.trail.add(self._who(context), "stop", f"run {request.run}")
        with suppress(*WRITE_ERRORS):  # should the result find no room, this is the stop's record
            self.disk.urgently(self.trail.save)
        return pb.Nothing()

    async def delete(self, request: pb.DeleteRequest, context: Context) -> pb.RunNumbers:
        runs = list(dict.fromkeys(request.runs))
        if bool(runs) == (request.older_than_seconds > 0):
            raise InputError("Say which runs to delete: either their ids, or --older-than AGE.")
        for run in sorted(set(runs).difference(self.store.numbers())):
            raise no_such_run(run)
        for run in sorted(self.scheduler.unfinished.keys() & runs):
            raise InputError(f"Run {run} has not ended. `tersefed stop {run}` ends it.")
        runs = runs or self.store.numbers(time.time() - request.older_than_seconds)
        for run in () if request.dry_run else runs:
            self.disk.urgently(partial(self.store.delete, run, self._who(context)))
            self.store.purge()
            await asyncio.sleep(0)  # the runs under way go on meanwhile
        return pb.RunNumbers(runs=runs)

    async def audit(self, request: pb.AuditRequest, context: Context) -> pb.Json:
        return _json(self.trail.entries(request.after_id, request.since))

    async def status(self, request: pb.StatusRequest, context: Context) -> pb.Json:
        views = self._member(context) or self.views
        return _json({"address": self.template.address} | views.status(request.ended_runs))

    async def describe(self, request: pb.DescribeRequest, context: Context) -> pb.Json:
        if member := self._member(context):
            member.admit(request.run)
        await self.scheduler.wait(request.run, min(request.wait_seconds, MAX_WAIT_SECONDS))
        views = self._member(context) or self.views
        return _json(views.run(request.run, request.after_event, request.measured_since))

    async def site(self, request: pb.Name, context: Context) -> pb.Json:
        return _json(self.views.site(request.name))

    async def curve(self, request: pb.CurveRequest, context: Context) -> None:
        if member := self._member(context):
            member.admit_to_result(request.run)
        with_sites = request.with_sites and not member
        for block in self.store.history.curve(request.run, request.after_round, with_sites):
            self._who(context)
            await context.write(block)
        self.store.row(request.run)  # or a run deleted meanwhile would pass for a short one

    async def model(self, request: pb.ModelRequest, context: Context) -> None:
        member = self._member(context)
        everyone = member.admit_to_result(request.run) if member else []
        run, row = request.run, self.store.row(request.run)
        if request.now and not row["ended"]:
            return await self._model_now(run, context)
        if not row["ended"]:
            raise InputError(f"Run {run} has no model, as it has not ended. Add --wait.")
        if (record := json.loads(row["record"]))["parameters"] is None:
            return self.trail.add(self._who(context), "export", f"run {run}", "no model")
        path = await asyncio.to_thread(self.store.files.verified, run, MODEL, row["model_checksum"])
        with ExitStack() as stack:
            # A network's file says nothing of any site, and may be too large to load.
            if member and record["job"]["task"]["kind"] != "custom":
                copy = Path(
                    stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder)), MODEL
                )
                path = await asyncio.to_thread(_redacted, path, copy, member.site, everyone)
            return await self._export(run, path, context)

    async def _model_now(self, run: int, context: Context) -> None:
        # Two models a round apart show that round's sum, which only the operator sees otherwise.
        if self.callers.identify(_secret(context)).role not in _OPERATORS:
            raise InputError(f"Only an operator can export run {run} before it ends. Add --wait.")
        driver = self.scheduler.drivers.get(run)
        if (model := driver.run.model() if driver else None) is None:
            raise InputError(
                f"Run {run} has no model yet. `tersefed status` says what it is waiting for."
            )
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            await asyncio.to_thread(save_model, model, Path(scratch, MODEL))
            await self._export(run, Path(scratch, MODEL), context, "in mid-run")

    async def _export(self, run: int, path: Path, context: Context, detail: str = "") -> None:
        with path.open("rb") as file:
            self.trail.add(self._who(context), "export", f"run {run}", detail)
            while data := file.read(CHUNK_BYTES):
                self._who(context)
                await context.write(pb.FilePart(data=data))


async def _receive(parts: AsyncIterator[pb.SubmitPart], init: Path, most_bytes: int) -> Job:
    """Returns a submission's job, and writes its model to `init`."""
    text, is_whole = "", False
    with init.open("wb") as file:
        async for part in parts:
            text, is_whole = text or part.job_json, part.last
            file.write(part.init_model)
            if file.tell() > most_bytes:
                raise InputError(
                    f"The model to start from is over {show_size(most_bytes)}, which is too much "
                    "for this coordinator's memory (`serve --max-memory`)."
                )
    if not is_whole:  # grpc.aio shows a stream that was cancelled as one that has ended
        raise InputError("The submission was cut off, so no job is queued. Submit it again.")
    try:
        return Job.parse(json.loads(text), "")
    except (ValueError, RecursionError):
        raise InputError("The job is not JSON.") from None


def _redacted(model: Path, copy: Path, site: str, everyone: list[str]) -> Path:
    save_model(model_for(site, load_model(model), everyone), copy)
    return copy


def _json(content: object) -> pb.Json:
    return pb.Json(text=json.dumps(content))


def _no_space(error: Exception) -> str:
    return (
        f"The coordinator cannot use its disk ({error}). Free some space there, for example with "
        "`tersefed delete`."
    )


def _mismatch(spoken: str) -> str:
    older = [str(number) for number in range(1, int(service.PROTOCOL))]
    remedy = (
        f"speaks the older protocol {spoken}. Upgrade tersefed on this machine and start it again. "
        "It keeps its state folder, and needs no new token."
        if spoken in older
        else "does not. Install the same version of tersefed on both."
    )
    return f"The coordinator speaks protocol {service.PROTOCOL}, and this caller {remedy}"


def _metadata(context: Context, key: str) -> str:
    pairs: Any = context.invocation_metadata() or ()
    return next((str(value) for name, value in pairs if name == key), "")


def _secret(context: Context) -> str:
    return _metadata(context, "authorization").removeprefix("Bearer ")
