"""The tags that version 0.2.0 wrote for one machine and one image. Never rewrite the file."""

import base64
import json
import zlib
from contextlib import closing

import pytest

from gpud.clouds.aws.tagging import tag_list
from gpud.clouds.interface import Resource
from gpud.clouds.tags import Tags, memo_in, with_memo
from tests.simulation.lab import MINUTE, SETTINGS, Lab
from tests.store.reopened import RELEASED, call

OLD = json.loads((RELEASED / "0.2.0-tags.json").read_text())
KINDS = ("instance", "disk", "image")
WRITERS = {
    "aws": lambda tags, memo: {pair["Key"]: pair["Value"] for pair in tag_list(tags, memo)},
    "azure and gcp": lambda tags, memo: with_memo(tags.to_labels(), memo),
}
CLAIM, NEEDS = 1, slice(2, 4)  # Positions in a machine's memo. The needs follow the price.
IMAGES_OWN = (1, 2, 4)  # In an image's memo: the claim, the time and the machine's id.


def fields_of(memo):
    return json.loads(zlib.decompress(base64.b32decode(memo + "=" * (-len(memo) % 8), True)))


def begins_with(now, then):
    """A later version may add fields at the end of any part."""
    if isinstance(then, list) and isinstance(now, list):
        return len(now) >= len(then) and all(map(begins_with, now, then))
    return now == then


class WithOnlyTags(Lab):
    """The computer that wrote them, after it has lost its database."""

    def __init__(self, folder, labels):
        self._labels = labels
        super().__init__(folder)

    def start_daemon(self):
        self.home.config.write_text(SETTINGS + OLD["settings"])
        (self.home.folder / "computer.json").write_text(OLD["computer.json"])
        cloud = self.cloud
        vm = cloud.add_stranger("lab")
        cloud._tag(vm, Tags.from_labels(self._labels["instance"]))
        vm.memo = memo_in(self._labels["instance"])
        for kind, id in (("disk", vm.disk), ("image", "image-1")):
            tags, memo = Tags.from_labels(self._labels[kind]), memo_in(self._labels[kind])
            cloud.things[id] = Resource(kind=kind, id=id, region="east", tags=tags, memo=memo)
        cloud._ready_at["image-1"], cloud.sizes["image-1"] = 0, 50
        vm.is_reachable = False  # So its guard cannot supply the policy.
        super().start_daemon()


@pytest.mark.parametrize("cloud", WRITERS)
def test_a_machine_and_an_image_are_recovered(tmp_path, cloud):
    with closing(WithOnlyTags(tmp_path, OLD[cloud])) as lab:
        lab.wait(MINUTE)
        for method, then in (("status", OLD["machine"]), ("images", OLD["image"])):
            (now,) = call(lab, method)
            assert {key: now[key] for key in then} == then

        # No view shows the needs, so they are read from the next memo that the record gives.
        old_memo = lab.cloud.vm.memo
        call(lab, "set_policy", name="lab", changes={"budget": "60"})
        lab.wait_until(lambda: lab.cloud.vm.memo != old_memo)
        assert begins_with(fields_of(lab.cloud.vm.memo)[NEEDS], fields_of(old_memo)[NEEDS])


@pytest.mark.parametrize("cloud", WRITERS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_same_keys_are_written(cloud, kind):
    labels = OLD[cloud][kind]
    assert WRITERS[cloud](Tags.from_labels(labels), memo_in(labels)).items() >= labels.items()


def test_a_memos_fields_keep_their_positions(tmp_path):
    with closing(Lab(tmp_path)) as lab:
        lab.cloud.copy_s = MINUTE
        lab.configure(OLD["settings"])
        lab.up(**OLD["options"])
        call(lab, "save_image", name="lab", image="base")
        lab.wait(3 * MINUTE)
        memos = {each.kind: each.memo for each in lab.cloud.resources("east", "ada")}
    for kind in KINDS:
        now, then = fields_of(memos[kind]), fields_of(memo_in(OLD["aws"][kind]))
        assert list(map(type, now[CLAIM])) == [int, int, str]
        for at in IMAGES_OWN if kind == "image" else [CLAIM]:
            assert type(now[at]) is type(then[at])
            then[at] = now[at]
        assert begins_with(now, then), (now, then)
