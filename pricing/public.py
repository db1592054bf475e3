"""Prices for a cloud without an account, from SkyPilot's public catalog."""

import io
import time
import urllib.error
import urllib.request
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException, HTTPResponse

from pricing.catalog import LARGEST_FILE_BYTES, read_offers
from pricing.errors import PricingError
from pricing.offers import Offer

# This is SkyPilot's S3 mirror, as its copy on GitHub does not say when it last changed.
CATALOG_URL = "https://skypilot-catalog.s3.us-east-1.amazonaws.com/catalogs/v8/{cloud}/vms.csv"
SOURCE = "SkyPilot's public catalog"
SILENCE_S = 10
DEADLINE_S = 60


def public_catalog_offers(url: str, cloud: str) -> list[Offer]:
    """The offers at `url`, in which `{cloud}` stands for the cloud. As old as the server says."""
    url = url.replace("{cloud}", cloud)
    try:
        body, last_modified = _fetch(url)
        now, dated = time.time(), parsedate_tz(last_modified)
        source = SOURCE if dated else f"{SOURCE} (undated)"
        priced_at = min(mktime_tz(dated), now) if dated else now
        text = io.TextIOWrapper(body, encoding="utf-8-sig", newline="")
        return read_offers(text, cloud, source, priced_at)
    except urllib.error.HTTPError as error:
        error.close()
        problem = f"the server answered with status {error.code}."
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text."
    except (OSError, HTTPException, ValueError) as error:
        problem = f"it could not be fetched ({str(getattr(error, 'reason', error))!r:.100})."
    except PricingError as error:
        problem = str(error)
    raise PricingError(f"The public catalog at {url} cannot be used: {problem}")


def _fetch(url: str) -> tuple[io.BytesIO, str]:
    if not url.lower().startswith(("https://", "http://")):
        raise PricingError("its address must begin with https:// or http://.")
    deadline = time.monotonic() + DEADLINE_S
    body = io.BytesIO()
    response: HTTPResponse
    with urllib.request.urlopen(url, timeout=SILENCE_S) as response:
        while chunk := response.read1(1 << 20):
            body.write(chunk)
            if body.tell() + (response.length or 0) > LARGEST_FILE_BYTES:
                raise PricingError(f"it is over the limit of {LARGEST_FILE_BYTES // 10**6} MB.")
            if time.monotonic() > deadline:
                raise PricingError(f"it took more than {DEADLINE_S} s to arrive.")
        if response.length:  # A truncated last line might read as a lower price.
            raise PricingError("the download was cut short.")
        body.seek(0)
        return body, response.headers.get("Last-Modified", "")
