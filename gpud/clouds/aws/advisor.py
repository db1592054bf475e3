"""The Spot Instance Advisor's ratings, fetched in the background so that prices never wait."""

import logging
import math
import threading
import time

from msgspec import Struct

from gpud.clouds.aws.cache import is_fresh, recall, remember
from gpud.clouds.aws.connection import Connection
from gpud.clouds.errors import CloudError
from pricing.aws_advisor import URL, Advice, read_advice
from pricing.errors import PricingError
from pricing.offers import Offer

log = logging.getLogger(__name__)

_RETRY_S = 15 * 60


class _Known(Struct):
    url: str
    checked_at: float
    advice: Advice


class Advisor:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._path = connection.folder / "advisor.json"
        self._url = connection.settings.advisor_url
        self._lock = threading.Lock()
        self._known: _Known | None = None
        self._tried_at = -math.inf

    def refresh(self) -> None:
        """Starts a download in the background if one is due, and returns at once."""
        url = self._url or ("" if self._connection.custom_endpoint() else URL)
        with self._lock:
            if not url or time.monotonic() - self._tried_at < _RETRY_S:
                return
            self._tried_at = time.monotonic()
            saved = recall(self._path, _Known)
            if saved and saved.url == url:
                self._known = saved
            if not (self._known and is_fresh(self._known.checked_at)):
                threading.Thread(target=self._fetch, args=[url], daemon=True).start()

    def rate(self, offers: list[Offer]) -> list[Offer]:
        known = self._known
        return [known.advice.rate(offer) for offer in offers] if known else offers

    def _fetch(self, url: str) -> None:
        try:
            known = _Known(url, time.time(), read_advice(self._connection.download(url)))
        except (CloudError, PricingError) as error:
            log.warning("AWS's interruption ratings were not refreshed. %s", error)
            return
        remember(self._path, known)
        self._known = known
