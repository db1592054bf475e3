"""Rate limits: Compute's token buckets for each VM and operation, and the retail feed's."""

import math
import re
import time

from tests.emulators.azure.wire import ArmError

# Each bucket's capacity, its refill a minute, and the operations that draw on it.
_BUCKETS = (
    (36, 12, r"virtualmachines/(read|instanceview/read|retrievebootdiagnosticsdata/action)"),
    (12, 4, r"virtualmachines/(write|start/action|runcommand/action|extensions/write)"),
    (12, 4, r"virtualmachines/(delete|deallocate/action)"),
    (45, 15, r"locations/operations/read"),
)
_RESOURCE = re.compile(r".*/providers/microsoft\.compute/.*(virtualmachines|operations)/[^/]+")
_FEED_A_SECOND, _FEED_REFUSES_S = 10, 60


class Limits:
    def __init__(self):
        self.clock = time.monotonic  # A test may put its own in.
        self.refused = []
        self._levels = {}  # by resource and bucket: the tokens, and when they were last refilled
        self._feed_calls, self._feed_closed_until = [], -math.inf

    def admit(self, call):
        resource, now = _RESOURCE.match(call.id), self.clock()
        for capacity, refill, operations in _BUCKETS if resource else ():
            if re.fullmatch(operations, call.operation):
                tokens, at = self._levels.get((resource[0], operations), (capacity, now))
                minutes = (now - at) // 60
                tokens, at = min(capacity, tokens + minutes * refill), at + minutes * 60
                self._levels[resource[0], operations] = max(tokens - 1, 0), at
                if not tokens:
                    text = "Too many requests have been received for this subscription."
                    wait = {"Retry-After": str(math.ceil(at + 60 - now))}
                    self._refuse(call, "OperationNotAllowed", text, wait)

    def admit_to_feed(self, call):
        now = self.clock()
        self._feed_calls = [*(at for at in self._feed_calls if now - at < 1), now]
        if len(self._feed_calls) > _FEED_A_SECOND:
            self.close_feed()
        if now < self._feed_closed_until:
            wait = {"x-ms-ratelimit-retailprices-retry-after": str(_FEED_REFUSES_S)}
            self._refuse(call, "429", "Too many requests.", wait)

    def close_feed(self):
        self._feed_closed_until = self.clock() + _FEED_REFUSES_S

    def _refuse(self, call, code, text, headers):
        self.refused.append(call.operation)
        raise ArmError(code, text, 429, headers)
