"""Azure's retail price feed, which needs no account and no SDK."""

import http.client
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Annotated
from urllib.parse import quote, urlencode, urlsplit

import msgspec
from msgspec import Meta, Struct

from pricing.azure_pace import pace_of
from pricing.azure_sizes import SIZES
from pricing.errors import PricingError
from pricing.offers import Fees, Market, Offer

# List prices in North Europe, which the US regions share. The tiers are Premium SSD, P6 to P50.
FEES = Fees(
    disk_gb_month=0.121,
    ip_per_hour=0.005,
    image_gb=64,
    disk_tiers=(
        *((64, 10.207), (128, 19.71), (256, 38.012142), (512, 73.22)),
        *((1024, 135.17), (2048, 259.0457), (4096, 495.5657)),
    ),
    ip_is_billed_stopped=True,
    egress_gb=0.0875,
)

# The regions of the public cloud that are open to any subscription.
PUBLIC_REGIONS = (
    *("eastus", "eastus2", "centralus", "northcentralus", "southcentralus", "westcentralus"),
    *("westus", "westus2", "westus3", "canadacentral", "canadaeast", "mexicocentral"),
    *("brazilsouth", "northeurope", "westeurope", "francecentral", "germanywestcentral"),
    *("italynorth", "norwayeast", "polandcentral", "spaincentral", "swedencentral"),
    *("switzerlandnorth", "uksouth", "ukwest", "israelcentral", "qatarcentral", "uaenorth"),
    *("southafricanorth", "centralindia", "southindia", "eastasia", "southeastasia"),
    *("indonesiacentral", "malaysiawest", "japaneast", "japanwest", "koreacentral"),
    *("australiaeast", "australiasoutheast"),
)

Prices = dict[tuple[str, Market], float]  # dollars an hour, by size and market

_MOST_PAGES = 30
_LARGEST_PAGE_BYTES = 20_000_000
_REFUSES_FOR_S = 60
# Reading a whole region waits out one rate-limit pause. Reading one size never does, as a start is
# waiting for it.
_PATIENCE_FOR_ALL_S, _PATIENCE_FOR_ONE_S = _REFUSES_FOR_S + 2, 3
_RETRY_HEADERS = ("x-ms-ratelimit-retailprices-retry-after", "Retry-After")
_OTHER_PRODUCTS = ("windows", "dedicated", "cloud services", "cloudservices")
_Moment = Annotated[datetime, Meta(tz=True)]


class Item(Struct, rename="camel", gc=False):
    arm_sku_name: str
    arm_region_name: str
    sku_name: str
    product_name: str
    type: str
    unit_of_measure: str
    currency_code: str
    retail_price: float
    effective_start_date: _Moment
    effective_end_date: _Moment | None = None


class Page(Struct, rename="pascal"):
    items: list[Item]
    next_page_link: str | None = None


def public_offers(prices_url: str, region: str) -> list[Offer]:
    """What the feed prices in a region. Only an account can tell its zones and restrictions."""
    prices, now = read_prices(prices_url, region, urllib.request.build_opener()), time.time()
    return [
        SIZES[name].offer(region, region, market, price, now)
        for (name, market), price in prices.items()
        if name in SIZES and not SIZES[name].retired
    ]


def read_prices(
    prices_url: str, region: str, opener: urllib.request.OpenerDirector, size: str | None = None
) -> Prices:
    """The Linux prices of one size, or of all N-series and gpud's CPU sizes."""
    named = [size] if size else [name for name, each in SIZES.items() if each.gpu is None]
    sizes = [f"armSkuName eq {_literal(name)}" for name in named]
    sizes += [] if size else ["contains(armSkuName, 'Standard_N')"]
    wanted = (
        "serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and "
        f"armRegionName eq {_literal(region)} and ({' or '.join(sizes)})"
    )
    query = urlencode({"api-version": "2023-01-01-preview", "$filter": wanted}, quote_via=quote)
    patience_s = _PATIENCE_FOR_ONE_S if size else _PATIENCE_FOR_ALL_S
    items = _all_items(f"{prices_url}?{query}", lambda url: _download(opener, url, patience_s))
    if prices := linux_prices(items, region, time.time()):
        return prices
    raise PricingError(f"Azure's price feed gives no price for {size or 'any VM'} in {region}.")


def linux_prices(items: Iterable[Item], region: str, now: float) -> Prices:
    """Picks each size's Linux price: of several rows in force, the newest, and then the dearest."""
    rows = sorted(
        (item.effective_start_date, item.retail_price, item.arm_sku_name, "Spot" in item.sku_name)
        for item in items
        if item.arm_region_name == region and _is_linux_by_the_hour(item) and _holds(item, now)
    )
    return {(name, "spot" if is_spot else "on-demand"): price for _, price, name, is_spot in rows}


def _is_linux_by_the_hour(item: Item) -> bool:
    product = item.product_name.lower()
    return (
        (item.type, item.unit_of_measure, item.currency_code) == ("Consumption", "1 Hour", "USD")
        and item.retail_price > 0
        and "Low Priority" not in item.sku_name
        and not product.endswith(" win")
        and not any(word in product for word in _OTHER_PRODUCTS)
    )


def _holds(item: Item, now: float) -> bool:
    end = item.effective_end_date
    return item.effective_start_date.timestamp() <= now and (end is None or now <= end.timestamp())


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _all_items(url: str, download: Callable[[str], bytes]) -> list[Item]:
    items: list[Item] = []
    for _ in range(_MOST_PAGES):
        try:
            page = msgspec.json.decode(download(url), type=Page)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise PricingError(f"Azure's price feed has changed in shape: {error}.") from None
        items += page.items
        if not page.next_page_link:
            return items
        url = page.next_page_link
    raise PricingError(f"Azure's price feed did not end within {_MOST_PAGES} pages.")


def _download(opener: urllib.request.OpenerDirector, url: str, patience_s: float) -> bytes:
    may_repeat = True
    while True:
        try:
            if urlsplit(url).scheme not in ("http", "https"):
                raise ValueError("prices_url under [clouds.azure] must start with https://")
            pace = pace_of(urlsplit(url).netloc)
            pace.await_turn(patience_s)
            with opener.open(url, timeout=20) as reply:
                return bytes(reply.read(_LARGEST_PAGE_BYTES))
        except (OSError, ValueError, http.client.HTTPException) as error:
            if isinstance(error, urllib.error.HTTPError) and error.code == 429:
                asked = (error.headers.get(name, "") for name in _RETRY_HEADERS)
                wait_s = next((int(each) for each in asked if each.isdecimal()), _REFUSES_FOR_S)
                pace.close_for(min(wait_s, 10 * _REFUSES_FOR_S))
                if may_repeat:
                    may_repeat = False
                    continue
            raise PricingError(f"Azure's price feed could not be read: {error}.") from None
