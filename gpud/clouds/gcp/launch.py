"""Creating an instance, at most once for each token."""

import time
import uuid
from contextlib import suppress

from msgspec.structs import replace

from gpud.clouds.errors import CloudError, Invalid, OutcomeUnknown, before_launch
from gpud.clouds.gcp import instances, wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.failures import AlreadyExists
from gpud.clouds.gcp.naming import name_for, vm_path
from gpud.clouds.gcp.vm_request import VmRequest
from gpud.clouds.interface import Instance, LaunchSpec

_MOST_REPLAYS = 5  # in one call


class Launcher:
    def __init__(self, api: Api, reader: instances.Instances) -> None:
        self._api = api
        self._reader = reader
        self._undecided: dict[str, tuple[Instance, wire.Operation]] = {}
        self._later_ids: dict[str, uuid.UUID] = {}  # by token, once a request with it has failed

    def launch(self, spec: LaunchSpec) -> Instance:
        deadline = time.monotonic() + instances.VERDICT_WAIT_S
        with before_launch():
            request = VmRequest(self._api, spec)
        coming = spec.as_starting(f"{spec.offer.zone}/{name_for(spec.tags)}")
        with suppress(AlreadyExists):
            if (operation := self._create(spec, request, deadline)).status != "DONE":
                self._undecided[coming.id] = coming, operation
                return self._look_up(coming) or coming
        return self._look_up(coming) or replace(coming, state="gone", cause="api")

    def unlisted(
        self, region: str, owner: str, listed: list[Instance], unreachable: frozenset[str]
    ) -> list[Instance]:
        """Returns the slow launches that the listing lacks.

        One that GCP gave up on leaves no instance, so only its operation shows the failure.
        """
        found = []
        for coming, operation in list(self._undecided.values()):
            is_listed = any(each.id == coming.id for each in listed)
            if (coming.region, coming.tags.owner) != (region, owner) or is_listed:
                continue
            if coming.zone in unreachable:
                continue
            latest = self._api.find(wire.path_of(operation.self_link), wire.Operation)
            if latest and latest.error:
                found.append(replace(coming, state="gone", cause="no_capacity"))
            elif latest and latest.status != "DONE":
                found.append(coming)
            else:
                self._undecided.pop(coming.id, None)
        return found

    def _create(self, spec: LaunchSpec, request: VmRequest, deadline: float) -> wire.Operation:
        while True:
            try:
                operation = self._insert(spec, request)
                return instances.await_verdict(self._api, operation, deadline - time.monotonic())
            except AlreadyExists:
                raise
            except Invalid as refusal:
                with before_launch():
                    if not request.relax(refusal):
                        raise

    def _insert(self, spec: LaunchSpec, request: VmRequest) -> wire.Operation:
        """A repeated request id gets the first call's operation, even if that failed long ago.

        The next id then follows from that operation, so that every repeat takes the same path.
        """
        token, path, body = spec.tags.token, f"zones/{spec.offer.zone}/instances", request.body()
        for _ in range(_MOST_REPLAYS):
            request_id = self._later_ids.get(token) or uuid.UUID(token)
            operation = self._api.begin("insert", path, body, request_id=str(request_id))
            if not operation.error:
                break
            self._later_ids[token] = uuid.uuid5(request_id, operation.name)
        return operation

    def _look_up(self, coming: Instance) -> Instance | None:
        try:
            vm = self._api.find(vm_path(coming.id), wire.Vm)
            return self._reader.read(vm, coming.tags) if vm else None
        except CloudError as error:
            raise OutcomeUnknown(f"GCP accepted the launch, but then: {error}") from None
