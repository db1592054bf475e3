"""Converts between a form's fields and offer filters."""

import re
from collections.abc import Mapping

from gpud.api import Filters, OfferView
from gpud.errors import UsageError
from tui.dialogs.dialog import Fields

_HINTS = {
    "GPU": "any, e.g. L4:2",
    "Market": "default",
    "Cloud": "any",
    "Region": "any, e.g. eu",
    "vCPUs": "any",
    "RAM GB": "any",
    "Disk GB": "default",
    "Idle": "e.g. 45m, off",
    "Image": "default",
    "Recipe": "none",
    "Wait": "if full, e.g. 2h",
}


def form(labels: list[str], values: Mapping[str, str]) -> Fields:
    return {label: (values.get(label, ""), _HINTS.get(label, "")) for label in labels}


def fields_of(offer: OfferView) -> dict[str, str]:
    """Returns fields that match this offer. GPU is empty for a fraction, which has no filter."""
    gpu, count = offer["gpu"] or "none", offer["gpu_count"]
    return {
        "GPU": "" if 0 < count < 1 else f"{gpu}:{count:g}" if count > 1 else gpu,
        "Market": offer["market"],
        "Cloud": offer["cloud"],
        "Region": offer["region"],
        "vCPUs": str(offer["cpus"]),
        "RAM GB": str(offer["memory_gb"]),
    }


def filters_of(typed: Mapping[str, str]) -> Filters:
    filters = Filters()
    if typed.get("GPU", "").lower() not in ("", "any"):
        filters["gpu"] = typed["GPU"]
    if "Market" in typed:
        filters["market"] = typed["Market"]
    if typed.get("Cloud", "any").lower() != "any":
        filters["clouds"] = [typed["Cloud"]]
    if typed.get("Region", "any").lower() != "any":
        filters["regions"] = [typed["Region"]]
    if "vCPUs" in typed:
        filters["cpus"] = amount(typed, "vCPUs")
    if "RAM GB" in typed:
        filters["memory_gb"] = amount(typed, "RAM GB")
    if "Image" in typed:
        filters["image"] = typed["Image"]
    return filters


def amount(typed: Mapping[str, str], label: str) -> float:
    text = typed[label].lower().removesuffix("gb").strip()
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        raise UsageError(f'{label} must be a number, such as 8, and not "{typed[label][:40]}".')
    return float(text)
