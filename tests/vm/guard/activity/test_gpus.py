"""The GPU reader, and what the sensor makes of it, against what real GPUs have printed."""

import csv
import gzip
import json
from xml.etree import ElementTree

import pytest

from gpud.vm.common import gpus as gpus_module
from gpud.vm.common.gpus import GpuReader, Gpus
from gpud.vm.guard.activity import sensor
from gpud.vm.guard.activity.classify import ProcessSnapshot
from gpud.vm.guard.activity.sensor import Doubt
from gpud.vm.processes.process import Process
from tests.support.needs import reference_file
from tests.support.waiting import eventually
from tests.vm.guard.contained import BUSY_GPU

TRAINING = Process(4242, 1, "0", ("python", "train.py"))
NOBODY = ProcessSnapshot([], [], [])
A_PROGRAM = ProcessSnapshot([TRAINING], [], [TRAINING])


def gpu_work(gpus, snapshot):
    return sensor.gpu_work(gpus, snapshot, peaks={}, above_percent=0)


def read(vm, table, clients="", expected=None):
    vm.write("gpus.csv", table)
    vm.write("clients.csv", clients)
    return GpuReader(vm.host, expected or len(table.splitlines())).read()


def unpacked(path):
    return gzip.decompress(path.read_bytes()).decode()


def without_unit(cell):
    return cell.removesuffix(" %").removesuffix(" MiB").removesuffix(" W")


def table_from_xml(path):
    """The same readings as the CSV query would print them."""
    rows = []
    for index, gpu in enumerate(ElementTree.fromstring(unpacked(path)).findall("gpu")):
        tags = ["uuid", "product_name", "utilization/gpu_util"]
        tags += ["fb_memory_usage/used", "fb_memory_usage/total"]
        cells = [without_unit(gpu.findtext(tag)).replace("N/A", "[N/A]") for tag in tags]
        rows.append(", ".join([str(index), *cells]) + "\n")
    return "".join(rows)


def captured(card, state, query):
    """A captured query of every field, cut down to the fields that the guard asks for."""
    (path,) = reference_file("nvidia_smi/exporter_captures").glob(f"*{card}*")
    option, fields = query.split("=")
    section = unpacked(path).split(f"# {state} :: {option[2:]} (")[1]
    header, *rows = csv.reader(section.split("\n\n")[0].splitlines()[3:], skipinitialspace=True)
    names = [name.split(" [")[0].replace("used_gpu_", "used_") for name in header]
    return "".join(
        ", ".join(without_unit(row[names.index(field)]) for field in fields.split(",")) + "\n"
        for row in rows
    )


def read_captured(vm, card, state):
    queries = gpus_module.GPU_QUERY, gpus_module.CLIENT_QUERY
    return read(vm, *(captured(card, state, query) for query in queries))


def test_every_empty_cloud_vm_reads_as_idle_even_the_k80_that_says_85_percent(vm):
    paths = sorted(reference_file("nvidia_smi/cloud_vms").glob("*.xml.gz"))
    readings = {path.name: read(vm, table_from_xml(path)) for path in paths}
    assert len(readings) > 60
    assert readings["aws__p2.xlarge.xml.gz"].each[0].util_percent == 85
    assert len(readings["gcp__a2-megagpu-16g.xml.gz"].each) == 16
    for gpus in readings.values():
        assert gpus.error is None and gpu_work(gpus, A_PROGRAM) is None
        assert all(gpu.memory_total_mib > 0 for gpu in gpus.each)


@pytest.mark.parametrize("card", ["h100-80gb", "h200", "4080", "2080-super__610"])
def test_a_card_is_working_only_under_load(vm, card):
    assert gpu_work(read_captured(vm, card, "idle"), NOBODY) is None
    assert "GPU 0" in gpu_work(read_captured(vm, card, "load"), NOBODY)


def test_the_largest_process_on_a_gpu_is_named(vm):
    gpus = read_captured(vm, "h200", "load")
    assert gpu_work(gpus, NOBODY) == "gpu_burn is using GPU 0"
    largest, *others = gpus.each[0].processes
    assert all(largest.memory_mib > other.memory_mib > 0 for other in others)
    assert 100 < gpus.each[0].power_w < 800


def test_a_known_process_is_named_with_its_script(vm):
    gpus = read(vm, BUSY_GPU, "GPU-a, 4242, /usr/bin/python\n")
    assert gpu_work(gpus, A_PROGRAM) == "python train.py is using GPU 0"


def test_use_that_lists_no_process_counts_when_memory_is_in_use(vm):
    table = table_from_xml(reference_file("nvidia_smi/telegraf/rtx-3080-v13.xml.gz"))
    assert gpu_work(read(vm, table), NOBODY) == "GPU 0 is in use"


def test_one_busy_gpu_of_eight_is_work(vm):
    rows = [f"{n}, GPU-{n}, A100, {40 * (n == 6)}, {300 * (n == 6)}, 40960\n" for n in range(8)]
    assert gpu_work(read(vm, "".join(rows)), NOBODY) == "GPU 6 is in use"


def test_mig_is_unknown_only_while_something_is_on_it(vm):
    empty, loaded = read_captured(vm, "mig", "idle"), read_captured(vm, "mig", "load")
    assert (empty.each[0].util_percent, empty.each[0].memory_used_mib) == (None, 59)
    assert Doubt().about(empty, A_PROGRAM) is None
    assert Doubt().about(loaded, NOBODY) == "GPU 0 does not report its use"


@pytest.mark.parametrize("cell", ["[N/A]", "[Not Supported]", "[Unknown Error]", "nan", "-1", ""])
def test_a_cell_that_is_no_number_is_never_zero(vm, cell):
    gpus = read(vm, f"0, GPU-a, NVIDIA H100L-2-24C, {cell}, {cell}, 24576\n")
    assert gpus.each[0][2:5] == (None, None, 24576)
    assert Doubt().about(gpus, A_PROGRAM) == "GPU 0 does not report its use"


def test_unreadable_use_with_much_memory_taken_is_unknown_though_no_process_is_listed(vm):
    assert Doubt().about(read(vm, "0, GPU-a, A100, [N/A], 9000, 40960\n"), NOBODY)


def test_every_quoted_failure_is_unknown_with_its_reason(vm):
    lines = reference_file("nvidia_smi/failures_quoted_in_threads.jsonl").read_text().splitlines()
    texts = [each["text"] for each in map(json.loads, lines) if each["command"] == "nvidia-smi"]
    for text in [*texts, "No devices were found"]:
        vm.write("failure", text + "\n")
        vm.stand_in("usr/bin/nvidia-smi", 'cat "$root/failure" >&2; exit 18')
        gpus = GpuReader(vm.host, 1).read()
        assert gpus == Gpus((), text.splitlines()[0])
        assert Doubt().about(gpus, A_PROGRAM) == gpus.error
        assert Doubt().about(gpus, NOBODY) is None


LOST = "Unable to determine the device handle for GPU 0000:0B:00.0: Unknown Error"
FOUR = [f"{LOST}\n" if n == 2 else f"{n}, GPU-{n}, Tesla T4, 0, 0, 15360\n" for n in range(4)]


@pytest.mark.parametrize("table", ["".join(FOUR), f"{LOST}\n"], ids=["in the table", "instead"])
def test_scenario_3_one_failed_gpu_of_four_leaves_the_others_readable(vm, table):
    for number, row in enumerate(FOUR):
        vm.write(f"gpu-{number}.csv", row)
    gpus = read(vm, table, expected=4)
    assert [gpu.util_percent for gpu in gpus.each] == [0, 0, None, 0]
    assert Doubt().about(gpus, A_PROGRAM) == LOST


def test_a_gpu_that_is_silently_missing_is_noticed(vm):
    assert read(vm, BUSY_GPU, expected=2).error == "only 1 of 2 GPUs answer"


def test_work_by_something_that_is_not_the_users_stays_in_doubt_when_the_driver_fails(vm):
    failed = Gpus(error="Driver/library version mismatch")
    for snapshot, expected in [(NOBODY, failed.error), (A_PROGRAM, None)]:
        doubt = Doubt()
        doubt.about(read(vm, BUSY_GPU, "GPU-a, 4242, python\n"), snapshot)
        assert doubt.about(failed, NOBODY) == expected


def test_a_query_that_hangs_is_ended_and_reported(vm, monkeypatch):
    monkeypatch.setattr(gpus_module, "QUERY_TIMEOUT_S", 0.2)
    monkeypatch.setenv("GPUD_ROOT", vm.host.root)
    vm.stand_in("usr/bin/nvidia-smi", "sleep 600; echo")
    assert GpuReader(vm.host, 1).read() == Gpus(error="nvidia-smi does not answer")
    eventually(lambda: not vm.processes("sleep 600"))


def test_a_missing_nvidia_smi_matters_only_where_there_should_be_a_gpu(vm):
    (vm.root / "usr/bin/nvidia-smi").unlink()
    assert GpuReader(vm.host, 0).read() == Gpus()
    assert GpuReader(vm.host, 1).read().error.startswith("nvidia-smi cannot be run")
