"""One region of moto's EC2, called in this process through its own wire protocol."""

import os
import re
from functools import cache
from urllib.parse import urlencode

from botocore.parsers import create_parser
from botocore.serialize import create_serializer
from moto.core import base_backend, responses
from moto.core.request import Request
from moto.ec2.models import ec2_backends
from moto.ec2.responses import EC2Response
from moto.kms import models as kms

from tests.emulators.aws.wire import AwsError, operation_model

os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"  # 1,300 in each region, and none that gpud uses

# moto makes these afresh for each call or account, though any one result serves them all.
responses.method_names_from_class = cache(responses.method_names_from_class)
base_backend.Session = cache(base_backend.Session)
kms.generate_private_key = cache(kms.generate_private_key)

# moto's public addresses and names belong to real hosts.
_PUBLIC_NAME = re.compile(r"ec2-54-214-[\w.-]+")


class MotoEc2:
    def __init__(self, account, region):
        self._account, self._region = account, region
        self._url = f"https://ec2.{region}.amazonaws.com/"  # tells moto the region; never dialled
        self._headers = {
            "Content-Type": "application/x-www-form-urlencoded",
            "x-moto-account-id": account,
        }

    def __call__(self, name, **params):
        operation = operation_model("ec2", name)
        form = create_serializer("ec2").serialize_to_request(params, operation)["body"]
        request = Request.from_primitives("POST", self._url, self._headers, urlencode(form))
        status, _, body = EC2Response.dispatch(request)
        body = _PUBLIC_NAME.sub("", body.replace(">54.214.", ">127.214."))
        reply = {"status_code": status, "headers": {}, "body": body.encode()}
        result = create_parser("ec2").parse(reply, operation.output_shape)
        if status >= 300:
            raise AwsError(result["Error"]["Code"], result["Error"].get("Message") or "", status)
        result.pop("ResponseMetadata", None)
        return result

    def set_tags(self, resource_id, tags):
        """Past moto's own checks, which count the tags that AWS does not."""
        ec2_backends[self._account][self._region].tags[resource_id] = tags


def forget_account(account):
    ec2_backends.pop(account, None)
