"""Quotas as Compute Engine reports and enforces them, and the Cloud Quotas API."""

from collections import Counter

from tests.emulators.gcp.catalog import GPUS, MACHINE_TYPES
from tests.emulators.gcp.errors import GcpError
from tests.emulators.gcp.project import name_in, region_of

_OLDER = [f"NVIDIA_{gpu}" for gpu in ("T4", "P4", "P100", "V100", "L4", "A100", "A100_80GB")]
_NEWER = [f"NVIDIA_{gpu}" for gpu in ("H100", "H100_MEGA", "H200", "B200", "RTX_PRO_6000")]
_IN_REGIONS = {
    "CPUS": 96,
    "PREEMPTIBLE_CPUS": 0,
    "SSD_TOTAL_GB": 4096,
    **{f"{pool}{gpu}_GPUS": 8 for gpu in _OLDER for pool in ("", "PREEMPTIBLE_")},
}
_IN_CLOUD_QUOTAS = {
    **{f"GPUS_PER_GPU_FAMILY:{gpu}": 8 for gpu in _NEWER},
    **{f"PREEMPTIBLE_{gpu}_GPUS": 8 for gpu in _NEWER},
}
_IN_PROJECT = {"GPUS_ALL_REGIONS": 16, "CPUS_ALL_REGIONS": 256}
_USUAL = {**_IN_REGIONS, **_IN_CLOUD_QUOTAS, **_IN_PROJECT}


def _quota_id(metric):
    scope = "project" if metric in _IN_PROJECT else "project-region"
    return f"{metric.partition(':')[0].replace('_', '-')}-per-{scope}"


class Quotas:
    def __init__(self, project):
        self._project = project
        self.preferences = {}

    def limit(self, region, metric):
        return self._project.conditions.quotas.get((region, metric), _USUAL[metric])

    def check(self, vm):
        """Refuses an instance that is about to run."""
        usage = self._usage(besides=vm)
        for (region, metric), amount in self._draws(vm).items():
            limit = self.limit(region, metric)
            if limit is not None and usage[region, metric] + amount > limit:
                where = f"in region {region}" if region else "globally"
                message = f"Quota '{metric}' exceeded.  Limit: {limit:.1f} {where}."
                raise GcpError(403, "QUOTA_EXCEEDED", message)

    def _usage(self, besides=None):
        usage = Counter()
        for vm in self._project.all("zones/*/instances"):
            if vm is not besides and vm["status"] not in ("TERMINATED", "SUSPENDED"):
                usage.update(self._draws(vm))
        for disk in self._project.all("zones/*/disks"):
            usage[region_of(disk["zone"]), "SSD_TOTAL_GB"] += int(disk["sizeGb"])
        return usage

    def _draws(self, vm):
        region, machine_type = region_of(vm["zone"]), name_in(vm["machineType"])

        def pool(standard, preemptible):
            is_spot = vm["scheduling"].get("provisioningModel") == "SPOT"
            return region, preemptible if is_spot and self.limit(region, preemptible) else standard

        draws = {(region, "SSD_TOTAL_GB"): 0}
        for attached in vm.get("guestAccelerators", ()):
            gpu, count = GPUS[name_in(attached["acceleratorType"])][2], attached["acceleratorCount"]
            standard = f"GPUS_PER_GPU_FAMILY:{gpu}" if gpu in _NEWER else f"{gpu}_GPUS"
            draws[pool(standard, f"PREEMPTIBLE_{gpu}_GPUS")] = draws["", "GPUS_ALL_REGIONS"] = count
        if machine_type.startswith(("n1-", "e2-")):
            cpus = MACHINE_TYPES[machine_type][0]
            draws[pool("CPUS", "PREEMPTIBLE_CPUS")] = draws["", "CPUS_ALL_REGIONS"] = cpus
        elif not self._project.conditions.accelerator_series_need_no_cpus:
            draws["", "CPUS_ALL_REGIONS"] = MACHINE_TYPES[machine_type][0]
        return draws

    def metrics(self, region):
        usage = self._usage()
        return [
            {"metric": metric, "limit": limit, "usage": usage[region, metric]}
            for metric in (_IN_REGIONS if region else _IN_PROJECT)
            if (limit := self.limit(region, metric)) is not None
        ]

    def get_info(self, call):
        quota_id, regions = call.places["name"], self._project.catalog.regions
        metrics = [each for each in _USUAL if _quota_id(each) == quota_id]
        if not metrics or call.places["service"] != "compute.googleapis.com":
            raise GcpError(404, "NOT_FOUND", f"Quota {quota_id} was not found.")
        slices = [
            {
                "dimensions": _dimensions(region, metric),
                "details": {"value": str(limit)},
                "applicableLocations": [region or "global"],
            }
            for metric in metrics
            for region in ([""] if metric in _IN_PROJECT else regions)
            if (limit := self.limit(region, metric))
        ]
        # JSON leaves out a zero, and the slice for all else comes last.
        rest = {"details": {}, "applicableLocations": regions}
        reason = self._project.conditions.quota_ineligibility
        return {
            "quotaId": quota_id,
            "dimensionsInfos": [*slices, rest],
            "quotaIncreaseEligibility": (
                {"ineligibilityReason": reason} if reason else {"isEligible": True}
            ),
        }

    def list_preferences(self, call):
        return {"quotaPreferences": list(self.preferences.values())} if self.preferences else {}

    def get_preference(self, call):
        if call.places["name"] not in self.preferences:
            raise GcpError(404, "NOT_FOUND", "The quota preference was not found.")
        return self.preferences[call.places["name"]]

    def patch_preference(self, call):
        name, preference = call.places["name"], dict(call.body)
        if call.query.get("allowMissing") != "true":
            self.get_preference(call)
        if not preference.pop("contactEmail", None):
            raise GcpError(400, "INVALID_ARGUMENT", "An increase needs a contact email.")
        subject = self._subject_of(preference)
        if any(k != name and self._subject_of(v) == subject for k, v in self.preferences.items()):
            raise GcpError(409, "ALREADY_EXISTS", "These dimensions already have a preference.")
        granted = {"grantedValue": str(int(self.limit(*subject) or 0))}
        preference |= {"name": call.path, "reconciling": True}
        self.preferences[name] = preference | {"quotaConfig": preference["quotaConfig"] | granted}
        if self._project.conditions.quota_ineligibility:
            self.decide(name, is_granted=False)
        return self.preferences[name]

    def decide(self, name, is_granted=True):
        preference = self.preferences[name]
        config = preference["quotaConfig"]
        del preference["reconciling"]
        config["stateDetail"] = "Quota request approved" if is_granted else "Quota request denied"
        if is_granted:
            config["grantedValue"] = config["preferredValue"]
            limits = self._project.conditions.quotas
            limits[self._subject_of(preference)] = int(config["preferredValue"])

    def _subject_of(self, preference):
        dimensions = preference.get("dimensions", {})
        for metric in _USUAL:
            region = "" if metric in _IN_PROJECT else dimensions.get("region", "?")
            if (preference["quotaId"], dimensions) == (
                _quota_id(metric),
                _dimensions(region, metric),
            ):
                return region, metric
        raise GcpError(400, "INVALID_ARGUMENT", "No quota has this id and these dimensions.")


def _dimensions(region, metric):
    dimensions = {"region": region, "gpu_family": metric.partition(":")[2]}
    return {key: value for key, value in dimensions.items() if value}
