"""Turning a join token into a lasting identity."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tersefed_client.connection import Connection
from tersefed_core.errors import InputError
from tersefed_core.files import private_folder
from tersefed_proto.identity import IDENTITY_FILE, Identity, hash_secret, new_secret
from tersefed_proto.tersefed_pb2 import EnrolRequest

_PENDING_FILE = "joining.json"


def enrol(state: Path, token: str, address: str | None = None) -> Identity:
    """Safe to repeat: the new secret is on disk before the coordinator hears of it.

    `address` is used in place of the token's.
    """
    invitation = Identity.from_token(token)
    invitation = replace(invitation, address=address or invitation.address)
    token_hash = hash_secret(invitation.secret)
    private_folder(state)
    settled, pending = state / IDENTITY_FILE, state / _PENDING_FILE
    if settled.exists():
        identity = Identity.load(settled)
        if identity.token_hash == token_hash:
            return identity
        if identity.name != invitation.name:
            raise InputError(
                f"{state} holds the identity of {identity.name}, and the token is for "
                f"{invitation.name}. Give each identity its own state folder with --state."
            )
    earlier = Identity.load(pending) if pending.exists() else None
    secret = earlier.secret if earlier and earlier.token_hash == token_hash else new_secret()
    identity = replace(invitation, secret=secret, token_hash=token_hash)
    identity.save(pending)
    with closing(Connection(invitation)) as connection, connection.explained():
        connection.call("Enrol", EnrolRequest(secret_hash=hash_secret(secret)), timeout=20)
    identity.save(settled)
    pending.unlink()
    return identity
