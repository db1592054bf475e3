"""How the CLI, the TUI and the daemon write amounts and outside text."""

from collections.abc import Iterable, Sequence

from gpud.api import JobView, MachineView, Plan
from gpud.util.durations import format_duration

ONLY_WATCHING = (
    "Another computer looks after these machines, so this one only watches. "
    "To make changes here: `gpud recover --take-over`."
)

# Control characters, and the marks that reverse the direction of the text around them.
_UNPRINTABLE = dict.fromkeys(
    [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)], " "
)
_TREND_WIDTH = 30
_DONE = {"create": "created", "start": "started", "restore": "restored", "move": "moved"}


def printable(text: str) -> str:
    """Makes text from a cloud or a VM into one line with no terminal control characters."""
    return text.translate(_UNPRINTABLE)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def some_names(names: Iterable[str], most: int = 10) -> str:
    """Lists paths as `a, b and 3 more`, with the shallowest first."""
    ordered = sorted(names, key=lambda name: (name.count("/"), name))
    more = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    # A file's name need not be UTF-8.
    return ", ".join(ordered[:most]).encode(errors="backslashreplace").decode() + more


def hourly(price: float) -> str:
    return f"${price:.4f}/h"


def monthly(cost: float) -> str:
    return f"${cost:.2f} a month"


def dollars(amount: float) -> str:
    """Formats an amount in cents, or to four places if it is below ten cents."""
    return f"${amount:.2f}" if amount == 0 or abs(amount) >= 0.1 else f"${amount:.4f}"


def sparkline(values: Sequence[float], floor: float = 0) -> str:
    span = max(values) - floor or 1
    return "".join("▁▂▃▄▅▆▇█"[round((value - floor) / span * 7)] for value in values)


def price_trend(prices: Sequence[float]) -> str:
    """Draws daily prices, and skips days evenly if there are many. The latest is always drawn."""
    step = -(-len(prices) // _TREND_WIDTH)
    return sparkline(prices[::-1][::step][::-1], floor=min(prices))


def gpu_label(gpu: str | None, count: float | None) -> str:
    """`L4`, `8×H100`, `1/8 L4` or `no GPU`."""
    if not gpu or not count:
        return "no GPU"
    if count < 1:
        return f"1/{round(1 / count)} {gpu}"
    return gpu if count == 1 else f"{count:g}×{gpu}"


def place_label(region: str, zone: str) -> str:
    """Names a zone, and adds its region unless the zone's name begins with that."""
    return zone if zone.startswith(region) else f"{region}/{zone}".rstrip("/")


def describe_guard(is_guarded: bool) -> str:
    if is_guarded:
        return "alive: it can stop the machine while this computer is off"
    return "unprotected: no guard that can stop it is reporting"


def describe_work(machine: MachineView) -> str | None:
    """Says what a stop would interrupt, or returns None if the machine is not working."""
    verb = {"busy": "is", "unknown": "may be"}.get(machine["activity"] or "")
    return verb and f"{machine['name']} {verb} working: {machine['reason'].rstrip('.')}."


def adopted_stays(name: str) -> str:
    return f"gpud did not create {name}, and never deletes it. `gpud release {name}` gives it back."


def describe_plan(plan: Plan, with_idle: bool = True) -> list[str]:
    """Returns the lines that a person is shown before they agree to spend."""
    title, terms = plan_terms(plan, with_idle)
    return [title, *(f"  {label}{text}" for label, text in terms)]


def plan_terms(plan: Plan, with_idle: bool = True) -> tuple[str, list[tuple[str, str]]]:
    """Returns a plan's title, and each of its terms as a padded label and a text."""
    offer, action = plan["offer"], plan["action"]
    if offer["cloud"] == "ssh":
        return f"{plan['name']} is already up, and {plan['idle']}.", []
    billed = offer["price_per_hour"] + offer["disk_per_hour"] + offer["ip_per_hour"]
    outcome = "is already up" if action == "none" else f"will be {_DONE[action]}"
    title = (
        f"{plan['name']} {outcome}: {offer['instance_type']} "
        f"({gpu_label(offer['gpu'], offer['gpu_count'])}, {offer['cpus']:g} vCPUs, "
        f"{offer['memory_gb']:g} GB), {offer['market']}, "
        f"in {offer['cloud']} {place_label(offer['region'], offer['zone'])}"
    )
    terms = {
        "Running:": f"{hourly(offer['price_per_hour'])}, or {hourly(billed)} with "
        f"disk and IP ({offer['source']}, {format_duration(offer['price_age_s'])} old)",
        "Stopped:": f"{monthly(plan['stopped_per_month'])} for its {plan['disk_gb']} GB disk",
    }
    if with_idle:
        terms["Idle:"] = plan["idle"]
    if action in ("create", "restore", "move"):
        terms["If full:"] = f"the next cheapest, up to {hourly(plan['ceiling_per_hour'])}"
    notes = plan["notes"]
    if action != "none":
        notes = ["Its disk survives a stop or a preemption; what is in memory does not.", *notes]
    labelled = [(label.ljust(10), text) for label, text in terms.items()]
    return title, [*labelled, *(("", note) for note in notes)]


def job_state(job: JobView) -> str:
    """Names a job's state, with the exit status of a failure, as in `failed (2)`."""
    if job["state"] == "failed" and job["exit_code"]:
        return f"failed ({job['exit_code']})"
    return job["state"]


def job_place(job: JobView) -> str | None:
    """Names a job's machine, the first of its machines, or the pool that it waits for."""
    if machines := job["machines"]:
        return machines[0] + f" +{len(machines) - 1}" * (len(machines) > 1)
    return job["pool"] and f"pool {job['pool']}"


def job_time(job: JobView, now: float) -> str | None:
    """Formats the time from a job's first start to its end, or to now."""
    if job["started_at"] is None:
        return None
    return format_duration((job["ended_at"] or now) - job["started_at"])


def describe_ending(job: JobView) -> list[str]:
    ended = "was cancelled" if job["state"] == "cancelled" else job["state"]
    attempts = f" over {job['attempts']} attempts" * (job["attempts"] > 1)
    verdict = f"Job {job['id']} {ended}: {job['reason'].rstrip('.')}."
    return [*filter(None, [verdict, job["left"]]), f"It cost {dollars(job['cost'])}{attempts}."]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def data_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
