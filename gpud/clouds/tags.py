"""The tags on everything that gpud creates. Keys and values fit GCP's rules for labels."""

from collections.abc import Mapping

from msgspec import Struct

from gpud.clouds.errors import Invalid

FORMAT = "1"
OWNER_KEY = "gpud-owner"
TOKEN_KEY = "gpud-token"
# A memo is the packed data from which a lost machine or image record can be rebuilt. It holds only
# lower-case letters and digits, and is split over these tags.
MEMO_KEYS = tuple(f"gpud-memo-{index}" for index in range(16))
LABEL_LENGTH = 63
LONGEST_MEMO = len(MEMO_KEYS) * LABEL_LENGTH

Labels = dict[str, str]


class Tags(Struct, frozen=True, kw_only=True):
    owner: str
    machine_id: str
    machine_name: str
    generation: int  # counts the machine's instances
    token: str  # a UUID naming the attempt that created the resource

    def to_labels(self) -> Labels:
        return {
            "gpud-format": FORMAT,
            OWNER_KEY: self.owner,
            "gpud-machine": self.machine_id,
            "gpud-name": self.machine_name,
            "gpud-generation": str(self.generation),
            TOKEN_KEY: self.token,
        }

    def put_on(self, labels: Labels, vm_name: str) -> Labels:
        """Returns the labels of a VM or its disk with these tags, unless it is another owner's."""
        if (theirs := owner_in(labels)) not in (None, self.owner):
            raise Invalid(f"{vm_name} or its disk is a gpud machine of {theirs!r:.70}.")
        return labels | self.to_labels()

    def taken_off(self, labels: Mapping[str, str], *also: str) -> Labels:
        """Returns `labels` without gpud's tags and `also`. Another owner's labels all stay."""
        is_ours = labels.get(OWNER_KEY) == self.owner
        ours = {*self.to_labels(), *MEMO_KEYS, *also} if is_ours else set()
        return {key: value for key, value in labels.items() if key not in ours}

    @classmethod
    def from_labels(cls, labels: Mapping[str, str]) -> "Tags | None":
        """Returns None unless the labels hold a whole set of gpud's tags."""
        try:
            return cls(
                owner=labels[OWNER_KEY],
                machine_id=labels["gpud-machine"],
                machine_name=labels["gpud-name"],
                generation=int(labels["gpud-generation"]),
                token=labels[TOKEN_KEY],
            )
        except (KeyError, ValueError):
            return None


def owner_in(labels: Mapping[str, str]) -> str | None:
    return tags.owner if (tags := Tags.from_labels(labels)) else None


def with_memo(labels: Labels, memo: str) -> Labels:
    """Replaces any memo in the labels. The new one takes as many of `MEMO_KEYS` as it needs."""
    others = {key: value for key, value in labels.items() if key not in MEMO_KEYS}
    parts = (memo[at : at + LABEL_LENGTH] for at in range(0, len(memo), LABEL_LENGTH))
    return others | dict(zip(MEMO_KEYS, parts, strict=False))


def memo_in(labels: Mapping[str, str]) -> str:
    return "".join(labels.get(key, "") for key in MEMO_KEYS)
