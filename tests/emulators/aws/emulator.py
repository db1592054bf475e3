"""A stand-in AWS for the real boto3: moto's EC2 behind a front that supplies what moto lacks.

    with AwsEmulator() as aws:                  # or the `aws` fixture in fixtures.py
        cloud = AwsCloud(AwsSettings(), folder, aws.login)
        subprocess.run(["gpud", "offers"], env={**os.environ, **aws.login})

To arrange things                               To see what happened
    aws.run_vms()                                   aws.calls, aws.operations()
    aws.conditions.full.add(ZONE_OR_REGION)         aws.instances(), aws.instance(ID)
    aws.conditions.quotas[REGION, "spot"] = 0       aws.instance(ID).guest.home (a folder)
    aws.delays.listing = 60, and see `Delays`       aws.leftovers()
    aws.catalog.set_price(PLACE, TYPE, spot=1.4)
    aws.catalog.grow_to(26_000)                 To act as someone else
    aws.keys.is_expired = True                      aws.console(REGION, "StopInstances", ...)
    aws.fail(OPERATION), aws.throttle(OPERATION)    aws.power_off(ID)
    aws.ignore(OPERATION), aws.heal()               aws.interrupt(ID), aws.restart_interrupted()
    aws.lose_reply(OPERATION)                       aws.instance(ID).guest.set_gpu(PERCENT)
    with aws.holding_reply(OPERATION) as done:      aws.decide_quota_request(ID, STATUS)
    aws.list_nothing(OPERATION, TIMES)              aws.sign_in.log_in(ACCOUNT, CACHE_FOLDER)
    aws.conditions.allowed_actions = {"ec2:RunInstances"}
    aws.region(NAME).network, .quotas, .storage

`aws.fail("GetProducts")` breaks the on-demand price feed, and "DescribeSpotPriceHistory" the spot
one. `holding_reply("Advisor")` holds up the interruption ratings, which gpud fetches only with
`aws.settings_toml`. Each emulator is a new, empty account; only the first in a process takes time
to start.
"""

import math
import os
import threading
import time
from contextlib import contextmanager
from functools import partial

from botocore import xform_name

from tests.emulators.aws import wire
from tests.emulators.aws.catalog import Catalog, advisor_data
from tests.emulators.aws.conditions import Conditions
from tests.emulators.aws.guests import Guests
from tests.emulators.aws.identity import Identity, new_account_id, refusal
from tests.emulators.aws.moto_ec2 import forget_account
from tests.emulators.aws.region import Region
from tests.emulators.aws.server import Server
from tests.emulators.aws.sign_in import SignIn
from tests.emulators.aws.wire import AwsError
from tests.emulators.faults import Fault, Faulty
from tests.emulators.vm import GUEST_METADATA_URL

_UNSIGNED = {"AssumeRoleWithWebIdentity", "CreateOAuth2Token", "GetRoleCredentials"}
_PRICING_REGIONS = {"us-east-1", "eu-central-1", "ap-south-1"}
_TICK_S = 0.02


class AwsEmulator(Faulty):
    def __init__(self, tls=None):
        """`tls` is an `ssl.SSLContext` to serve HTTPS with."""
        self.conditions = Conditions()
        self.delays = self.conditions.delays
        self.catalog = Catalog()
        self.identity = Identity()
        self.sign_in = SignIn(self.identity)
        self.account = new_account_id()
        self.keys = self.identity.issue(self.account)
        self.calls = []
        self.advisor_data = advisor_data()  # None takes the file away
        self._regions = {}
        super().__init__(AwsError)
        self._lock = threading.RLock()
        self._is_closed = threading.Event()
        self._server = Server(self._answer, self._answer_plainly, tls)
        self.url = self._server.url
        self.advisor_url = f"{self.url}/spot-advisor-data.json"
        self._guests = Guests(f"{self.url}/metadata")
        self._clock = threading.Thread(target=self._keep_time, daemon=True)
        self._clock.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._is_closed.set()
        self._clock.join()
        self._server.close()
        with self._lock:
            self._guests.close()
            for account, _ in self._regions:
                forget_account(account)
        assert not self._defects, f"the emulator itself failed:\n{self._defects[0]}"

    @property
    def login(self):
        """The variables with which a shell reaches this account, and reads no real AWS files."""
        files = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
        return {**self.keys.variables, **files, "AWS_ENDPOINT_URL": self.url}

    @property
    def settings_toml(self):
        """The lines of its [clouds.aws] table."""
        urls = {
            "endpoint": self.url,
            "advisor": self.advisor_url,
            "vm_metadata": GUEST_METADATA_URL,
        }
        return "".join(f'{name}_url = "{url}"\n' for name, url in urls.items())

    def run_vms(self, kind=None):
        """Give each later instance a real SSH server, and run its user data.

        Skips the test, with the reason, where that cannot be done. `kind` is another `Guest`.
        """
        self._guests.run_vms(kind)

    def operations(self):
        return [call.operation for call in self.calls]

    def region(self, name, account=None):
        with self._lock:
            key = account or self.account, name
            if key not in self._regions:
                self._regions[key] = Region(
                    *key,
                    self.catalog,
                    self.conditions,
                    self._guests,
                    partial(self.region, account=account),
                )
            return self._regions[key]

    def instances(self):
        """The truth about every instance that is not terminated, listed or not."""
        return [each for each in self._all_instances() if each.state != "terminated"]

    def instance(self, instance_id):
        return next(each for each in self._all_instances() if each.id == instance_id)

    def leftovers(self):
        """The ids of all that a new account would not have, whether tagged or not."""
        with self._settled():
            return [each for region in self._regions.values() for each in region.leftovers()]

    def console(self, region, operation, **params):
        """An EC2 call by the user, which is not recorded and meets no fault."""
        wire.check(wire.operation_model("ec2", operation), params)
        with self._settled():
            return self.region(region).answer(operation, params)

    def power_off(self, instance_id):
        """As if from inside the guest."""
        with self._settled():
            instance = self.instance(instance_id)
            self.region(instance.region).compute.power_off(instance)

    def interrupt(self, instance_id):
        """Give notice, and stop it after `delays.notice`."""
        with self._settled():
            instance = self.instance(instance_id)
            self.region(instance.region).compute.interrupt(instance)

    def restart_interrupted(self):
        """Capacity returns. Gives the instances that EC2 therefore restarts, unprompted."""
        with self._settled():
            regions = self._regions.values()
            return [each for region in regions for each in region.compute.restart_interrupted()]

    def decide_quota_request(self, request_id, status="APPROVED", limit=None):
        """`limit` is the new one, if not what was asked for."""
        with self._settled():
            for region in self._regions.values():
                if request_id in region.quotas.requests:
                    region.quotas.decide(request_id, status, limit)

    def fail(self, operation, code="InternalError", status=500, message="", times=math.inf):
        error = AwsError(code, message or "The request failed.", status)
        self._set_fault(operation, Fault(times, error=error))

    def list_nothing(self, operation, times):
        """As a listing that is behind may."""
        model = wire.operation_model("ec2", operation)
        empty = dict.fromkeys(model.output_shape.members.keys() - {"NextToken"}, ())
        self._set_fault(operation, Fault(times, reply=wire.write_reply(model, empty)))

    def throttle(self, operation, times=math.inf):
        self.fail(operation, "RequestLimitExceeded", 503, "Request limit exceeded.", times)

    def _answer(self, call, fields):
        self.calls.append(call)
        time.sleep(self.delays.call)
        with self._noting_defects():
            operation = wire.operation_model(call.service, call.operation)
            account = None
            if call.operation not in _UNSIGNED:
                account = self.identity.account_of(call.service, call.key_id, call.token)
                if call.region not in self.catalog.regions and call.service != "pricing":
                    raise refusal(call.service)
            call.params = wire.read_request(operation, fields)
            self._authorize(call)
            with self._settled():
                fault = self._take_fault(call.operation)
                result = self._carry_out(call, account) if fault.takes_effect else {}
                body = fault.reply or wire.write_reply(operation, result)
            fault.before_the_reply()
            return body
        raise AwsError("InternalError", "The emulator failed.", 500)

    def _authorize(self, call):
        allowed = self.conditions.allowed_actions
        action = f"{call.service.replace('service-quotas', 'servicequotas')}:{call.operation}"
        is_login = call.service in ("signin", "sso", "sts")
        if allowed is not None and not is_login and action not in allowed:
            message = f"You are not authorized to perform: {action}."
            if call.service == "ec2":
                raise AwsError("UnauthorizedOperation", message, 403)
            raise AwsError("AccessDeniedException", message)

    def _answer_plainly(self, method, path, headers):
        match path.split("/", 3)[1:]:
            case ["spot-advisor-data.json"] if method == "GET" and self.advisor_data is not None:
                time.sleep(self.delays.call)
                fault = self._take_fault("Advisor")
                fault.done.set()
                if fault.release:
                    fault.release.wait()
                return 200, self.advisor_data
            case ["metadata", name, rest] if name in self._guests.metadata:
                return self._guests.metadata[name].answer(method, rest, headers)
        return 404, b""

    def _carry_out(self, call, account):
        match call.service, call.operation:
            case "ec2", _:
                return self.region(call.region, account).answer(call.operation, call.params)
            case "ssm", "GetParameter":
                return self.region(call.region, account).storage.get_parameter(call.params)
            case "ec2-instance-connect", "SendSSHPublicKey":
                return self.region(call.region, account).compute.send_ssh_public_key(call.params)
            case "service-quotas", _:
                quotas = self.region(call.region, account).quotas
                return getattr(quotas, xform_name(call.operation))(call.params)
            case "pricing", "GetProducts" if call.region in _PRICING_REGIONS:
                return self.catalog.get_products(call.params, self.conditions.page_size)
            case "iam", "CreateServiceLinkedRole":
                if self.conditions.has_spot_role:
                    raise AwsError("InvalidInput", "The role name has been taken in this account.")
                self.conditions.has_spot_role = (
                    call.params["AWSServiceName"] == "spot.amazonaws.com"
                )
                return {}
            case "signin", "CreateOAuth2Token":
                return self.sign_in.renew(call.params, call.proof)
            case "sts", "GetCallerIdentity":
                return {"Account": account, "Arn": f"arn:aws:iam::{account}:user/test"}
        return getattr(self.identity, xform_name(call.operation))(call.params)

    def _all_instances(self):
        with self._settled():
            regions = self._regions.values()
            return [each for region in regions for each in region.compute.instances.values()]

    @contextmanager
    def _settled(self):
        with self._lock:
            for region in self._regions.values():
                region.compute.settle()
            yield

    def _keep_time(self):
        while not self._is_closed.wait(_TICK_S):
            with self._noting_defects(), self._lock:
                for region in self._regions.values():
                    region.compute.settle()
