"""Launches an instance. A retry with the same idempotency token never creates a second."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError
from msgspec import structs

from gpud.clouds.aws.connection import Connection, EC2Client
from gpud.clouds.aws.failures import SPOT_ROLE_MISSING, code_of, explain, ignoring, kind_of
from gpud.clouds.aws.firewalls import Firewalls
from gpud.clouds.aws.images import BootImage, BootImages, ImagePending
from gpud.clouds.aws.instances import read_instance
from gpud.clouds.aws.launch_request import client_tokens, launch_request
from gpud.clouds.aws.listing import Record, describe
from gpud.clouds.aws.networks import Network, Networks
from gpud.clouds.aws.saving import Saver
from gpud.clouds.aws.tagging import where
from gpud.clouds.boot import CloudEndpoints, cloud_config, compressed
from gpud.clouds.errors import (
    CloudError,
    Invalid,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    Throttled,
    before_launch,
)
from gpud.clouds.interface import Instance, LaunchSpec

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import RunInstancesRequestTypeDef

SCRATCH_PATH = "/opt/dlami/nvme"  # where the Deep Learning AMI mounts local disks
_SPOT_SERVICE = "spot.amazonaws.com"
_NEW_IMAGE_PAUSES_S = (1, 2, 4, 8, 16)
_BAD_PARAMETER = ("InvalidInput", "InvalidParameter", "InvalidRequest", "InvalidTime", "Validation")


@dataclass
class Launcher:
    _connection: Connection
    _networks: Networks
    _images: BootImages
    _firewalls: Firewalls
    _saver: Saver

    def launch(self, spec: LaunchSpec) -> Instance:
        region = spec.offer.region
        with before_launch():
            network = self._networks.get(region)
            if objection := network.objection(spec.offer.zone):
                raise NoCapacity(f"{objection}.")
            if spec.image_id and spec.image_id.startswith("snap-"):
                with self._connection.ec2(region) as ec2:
                    ami = self._saver.image_to_boot(ec2, spec.image_id, spec.offer.arch, spec.tags)
                spec = structs.replace(spec, image_id=ami)
        # The wait is here because the caller would make the image again, and meet the same delay.
        if spec.image_id and self._saver.is_new(spec.image_id):
            for pause_s in _NEW_IMAGE_PAUSES_S:
                with suppress(NotFound, ImagePending):
                    return self._launch_in(network, spec)
                time.sleep(pause_s)
        return self._launch_in(network, spec)

    def _launch_in(self, network: Network, spec: LaunchSpec) -> Instance:
        with before_launch():
            image = self._images.for_launch(spec)
        if spec.disk_gb and spec.disk_gb < image.size_gb:
            raise Invalid(f"The image needs a disk of {image.size_gb} GB, not {spec.disk_gb}.")
        disk_gb = spec.disk_gb if spec.image_id else image.size_gb + spec.free_disk_gb
        image = structs.replace(image, size_gb=disk_gb or image.size_gb)
        if not network.group_ids:
            network = structs.replace(network, group_ids=[self._own_group(spec, network)])
        if instance := self._run(spec, image, network):
            return instance
        self._create_spot_role(spec.offer.region)
        if instance := self._run(spec, image, network):
            return instance
        raise Throttled("AWS has not finished creating the account's role for spot instances.")

    def _own_group(self, spec: LaunchSpec, network: Network) -> str:
        region = spec.offer.region
        try:
            with before_launch(), self._connection.ec2(region) as ec2:
                return self._firewalls.ensure(ec2, network.vpc_id, spec.tags)
        except NotFound as error:  # the VPC is gone, or a new group is not found yet
            self._networks.forget(region)
            raise Throttled(str(error)) from None

    def _run(self, spec: LaunchSpec, image: BootImage, network: Network) -> Instance | None:
        """Runs the instance. Returns None if the account lacks EC2's role for spot instances."""
        offer, settings = spec.offer, self._connection.settings
        request = launch_request(
            settings,
            spec.tags,
            image,
            network,
            instance_type=offer.instance_type,
            zone=offer.zone,
            market=offer.market,
            asked_at=spec.asked_at,
            memo=spec.memo,
        )
        scratch_paths = [SCRATCH_PATH] if offer.scratch_gb else []
        endpoints = CloudEndpoints(name="aws", metadata_url=settings.vm_metadata_url)
        user_data = compressed(cloud_config(spec, scratch_paths, endpoints))
        request["UserData"] = user_data  # type: ignore[typeddict-item]  # botocore takes bytes too.
        with self._connection.ec2(offer.region) as ec2:
            try:
                return self._read(_run_instance(ec2, request), spec, image.size_gb)
            except ClientError as error:
                code = code_of(error)
                if code == SPOT_ROLE_MISSING:
                    return None
                if code in ("InvalidGroup.NotFound", "InvalidSubnetID.NotFound"):
                    self._firewalls.forget(network.group_ids[0])
                    self._networks.forget(offer.region)
                    raise Throttled(explain(error, offer.region)) from None
                if code.startswith("InvalidAMIID."):
                    self._images.forget(offer.region, offer.arch, image.id)
                    if not spec.image_id:
                        raise Throttled(f"AWS has withdrawn the image {image.id}.") from None
                if code not in ("IdempotentParameterMismatch", "IdempotentInstanceTerminated"):
                    raise
        return self._launched_before(spec)

    def _launched_before(self, spec: LaunchSpec) -> Instance:
        """Finds the instance that an earlier call with this token launched.

        It exists even if this look-up fails, so a failure is an `OutcomeUnknown`.
        """
        with_token = where("client-token", *client_tokens(spec.tags.token))
        try:
            with self._connection.ec2(spec.offer.region) as ec2:
                records = describe(ec2, "instance", with_token)
        except CloudError as error:
            raise OutcomeUnknown(f"An earlier try launched an instance. {error}") from None
        if not records:
            raise OutcomeUnknown("An earlier try launched an instance that AWS does not list yet.")
        first = min(records, key=lambda record: record["LaunchTime"])
        return self._read(first, spec, None)

    def _read(self, record: Record, spec: LaunchSpec, disk_gb: int | None) -> Instance:
        is_public = self._connection.settings.public_ip
        return read_instance(record, spec.tags, spec.offer.region, None, disk_gb, is_public)

    def _create_spot_role(self, region: str) -> None:
        try:
            with (
                before_launch(),
                self._connection.iam(region) as iam,
                ignoring("InvalidInput"),  # This code means that the role exists.
            ):
                iam.create_service_linked_role(AWSServiceName=_SPOT_SERVICE)
        except Invalid as error:
            raise Invalid(
                "The AWS account has no role for spot instances yet. Have an administrator run "
                f"`aws iam create-service-linked-role --aws-service-name {_SPOT_SERVICE}`. {error}"
            ) from None


def _run_instance(ec2: EC2Client, request: "RunInstancesRequestTypeDef") -> Record:
    """Calls RunInstances, and again without `ValidUntil` if AWS refuses any parameter.

    AWS documents no limit on that date, and so no error code that would single it out.
    """
    try:
        return dict(ec2.run_instances(**request)["Instances"][0])
    except ClientError as error:
        spot = request.get("InstanceMarketOptions", {}).get("SpotOptions", {})
        is_bad_parameter = code_of(error).startswith(_BAD_PARAMETER) and kind_of(error) is Invalid
        if not (is_bad_parameter and "ValidUntil" in spot):
            raise
    del spot["ValidUntil"]
    request["ClientToken"] = client_tokens(request["ClientToken"])[1]
    return _run_instance(ec2, request)
