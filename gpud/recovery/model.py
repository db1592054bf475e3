"""Defines the tag record: the facts needed to rebuild a lost record, packed into cloud tags.

Anyone in the account can read a tag record. Its fields are stored by position, so add a new one at
the end, with a default.
"""

import base64
import zlib
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from gpud.clouds.interface import Image
from gpud.remote.messages import Amount
from gpud.settings.policies import Value
from gpud.store.identity import Claim
from pricing.offers import Driver, Market, MarketChoice

LONGEST_UNPACKED_BYTES = 20_000


class Boot(Struct, frozen=True, array_like=True):
    """These fields mirror those of `Image`."""

    arch: str | None
    generation: str | None
    user: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_][A-Za-z0-9_.@-]*\Z")] | None
    driver: Driver | None
    driver_version: str | None

    @property
    def facts(self) -> Image:
        return Image(id="", ready=True, **msgspec.structs.asdict(self))


class Shape(Struct, frozen=True, array_like=True):
    """These fields mirror those of `Offer`."""

    zone: str
    instance_type: str
    market: Market
    gpu: str | None
    gpu_count: Amount
    vram_gb: Amount
    cpus: Amount
    memory_gb: Amount
    arch: str
    scratch_gb: Amount


class Needs(Struct, frozen=True, array_like=True):
    """These fields mirror those of `Requirements`."""

    gpu: str | None
    gpu_count: int
    vram_gb: Amount | None
    cpus: Amount | None
    memory_gb: Amount | None
    regions: tuple[str, ...]
    market: MarketChoice
    max_price: Amount | None


class Rules(Struct, frozen=True, array_like=True):
    """A policy, in the keys of `gpud set`."""

    revision: int
    name: str | None
    own: dict[str, Value]
    in_force: dict[str, str]
    had_transfers: bool  # The machine had its own push or pull, whose paths stay out of the tags.


class MachineTagRecord(Struct, frozen=True, array_like=True, tag=1):
    claim: Claim
    accepted_price: Amount
    needs: Needs
    shape: Shape
    boot: Boot
    rules: Rules | None  # This is None if the policy is unknown, or too long for the tags.
    cuda: str | None
    wants_driver: bool
    rank_by: Literal["cost", "perf"]
    group: str | None
    copied_disk: tuple[str, str] | None  # This is the token and the region of a parked disk.
    is_for_jobs: bool = False


class ImageTagRecord(Struct, frozen=True, array_like=True, tag=2):
    claim: Claim
    created_at: Amount
    machine: str
    machine_id: str
    region: str  # This is where the original is.
    boot: Boot
    recipe_digest: str | None
    is_automatic: bool


TagRecord = MachineTagRecord | ImageTagRecord
_decoder: msgspec.json.Decoder[TagRecord] = msgspec.json.Decoder(TagRecord)


def pack(tag_record: TagRecord) -> str:
    packed = zlib.compress(msgspec.json.encode(tag_record), 9)
    return base64.b32encode(packed).decode().rstrip("=").lower()


@lru_cache(maxsize=2048)
def unpack(text: str) -> TagRecord | None:
    """Returns None if the text is empty, edited or half written."""
    try:
        packed = base64.b32decode(text + "=" * (-len(text) % 8), casefold=True)
        unpacker = zlib.decompressobj()
        unpacked = unpacker.decompress(packed, LONGEST_UNPACKED_BYTES)
        return _decoder.decode(unpacked) if unpacker.eof else None
    except (ValueError, msgspec.DecodeError, zlib.error, RecursionError):
        return None
