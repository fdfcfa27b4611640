"""The gRPC calls. Each names the roles that may make it, and is checked every time."""

import json
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import grpc

from tersefed_core.codecs import self_test
from tersefed_core.errors import InputError
from tersefed_core.job import Job
from tersefed_core.results import load_model
from tersefed_proto import service
from tersefed_proto import tersefed_pb2 as pb
from tersefed_proto.frames import CHUNK_BYTES
from tersefed_proto.identity import Identity
from tersefed_server.callers import Callers, RefusedError
from tersefed_server.scheduler import Scheduler
from tersefed_server.spool import Spool
from tersefed_server.store import WRITE_ERRORS, Store
from tersefed_server.streams import Context, Stream

MAX_INIT_BYTES = 1 << 38
MAX_WAIT_SECONDS = 30.0

_OPERATORS, _READERS = ("operator",), ("operator", "viewer")
ROLES: dict[str, tuple[str, ...]] = {
    "Enrol": (),  # the token is checked by the call itself
    "Work": ("site",),
    "Invite": _OPERATORS,
    "Revoke": _OPERATORS,
    "Submit": _OPERATORS,
    "Stop": _OPERATORS,
    "Status": _READERS,
    "Describe": _READERS,
    "Curve": _READERS,
    "Model": _READERS,
}


@dataclass
class Service:
    """The coordinator's end of every gRPC call."""

    folder: Path
    callers: Callers
    store: Store
    scheduler: Scheduler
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
                        f"{' or '.join(roles)}. Use another state folder.",
                    )
                return await call(request, context)
            except RefusedError as error:
                await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
            except InputError as error:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:1000])
            except WRITE_ERRORS as error:
                text = f"The coordinator cannot use its disk ({error}). Free space there."
                await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, text)

        return guarded

    async def enrol(self, request: pb.EnrolRequest, context: Context) -> pb.Nothing:
        if name := self.callers.enrol(_secret(context), request.secret_hash):
            reason = "A newer worker enrolled under this name, so this identity is void."
            self.scheduler.cut(name, grpc.StatusCode.UNAUTHENTICATED, reason)
        return pb.Nothing()

    async def work(self, frames: object, context: Context) -> None:
        if _metadata(context, service.CODECS_KEY) not in ("", self_test()):
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                "This worker's codecs give other bits than the coordinator's. "
                "Install the same version of tersefed on both.",
            )
        # Left to the first write, this could race with the status of a stream that ends at once.
        await context.send_initial_metadata(())
        site = self.callers.identify(_secret(context)).name
        stream = Stream(site, _metadata(context, service.DAEMON_KEY), context, self.spool)
        self.scheduler.attach(stream)
        try:
            code, reason = await stream.carry(self.scheduler.deliver)
        finally:
            self.scheduler.detach(stream)
        context.set_code(code)
        context.set_details(reason)

    async def invite(self, request: pb.InviteRequest, context: Context) -> pb.Invitation:
        secret = self.callers.invite(request.name, request.role, request.valid_seconds)
        token = replace(self.template, name=request.name, role=request.role, secret=secret)  # type: ignore[arg-type]
        return pb.Invitation(token=token.as_token())

    async def revoke(self, request: pb.Name, context: Context) -> pb.Nothing:
        self.scheduler.revoke(request.name)
        return pb.Nothing()

    async def submit(self, parts: AsyncIterator[pb.SubmitPart], context: Context) -> pb.RunNumber:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            text, init = "", Path(scratch, "the model to start from")
            with init.open("wb") as file:
                async for part in parts:
                    text = text or part.job_json
                    file.write(part.init_model)
                    if file.tell() > MAX_INIT_BYTES:
                        raise InputError("The model to start from is over 256 GiB.")
            has_init = init.stat().st_size > 0
            if has_init:
                load_model(init)
            try:
                job = Job.parse(json.loads(text), "")
            except (ValueError, RecursionError):
                raise InputError("The job is not JSON.") from None
            return pb.RunNumber(run=self.scheduler.submit(job, init if has_init else None))

    async def stop(self, request: pb.RunNumber, context: Context) -> pb.Nothing:
        self.scheduler.stop(request.run)
        return pb.Nothing()

    async def status(self, request: pb.StatusRequest, context: Context) -> pb.Json:
        status = {"address": self.template.address} | self.scheduler.status(request.ended_runs)
        return pb.Json(text=json.dumps(status))

    async def describe(self, request: pb.DescribeRequest, context: Context) -> pb.Json:
        await self.scheduler.wait(request.run, min(request.wait_seconds, MAX_WAIT_SECONDS))
        self.callers.identify(_secret(context))  # it may have been revoked meanwhile
        news = self.scheduler.describe(request.run, request.after_event, request.measured_since)
        return pb.Json(text=json.dumps(news))

    async def curve(self, request: pb.CurveRequest, context: Context) -> None:
        after = min(request.after_round, 2**63 - 1)
        for block in self.store.curve(request.run, after, request.with_sites):
            self.callers.identify(_secret(context))
            await context.write(block)

    async def model(self, request: pb.RunNumber, context: Context) -> None:
        path = self.store.model_path(request.run)
        if not self.store.describe(request.run)["ended"] or not path.exists():
            raise InputError(
                f"Run {request.run} has no model: it has not ended, or ended too soon."
            )
        with path.open("rb") as file:
            while data := file.read(CHUNK_BYTES):
                self.callers.identify(_secret(context))
                await context.write(pb.FilePart(data=data))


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
