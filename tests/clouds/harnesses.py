"""What the contract suite needs to know about each cloud. The tests know none by name.

tests/clouds/CLOUD/harness.py has a class `Harness`. `with Harness(folder) as harness:` gives a new,
empty and healthy account, and ends all that it started. It offers:

    region, other_region    Both sell `gpu` in both markets, and `region` in two zones or more. Both
                            have readable quotas with room for a few of the cheapest such offer.
    gpu                     As the GPU table spells it. The emulated `nvidia-smi` prints it too.
    open()                  The adapter, as a new daemon would open it.
    need_ssh()              Later instances run their user data and take logins. May skip the test.
    set_capacity(offer, available)      Fills or frees the offer's zone.
    preempt(instance)
    launch_meeting(error)   A context manager. The one launch inside it meets the trouble that the
                            error stands for: QuotaExceeded, LoginFailed, Throttled, Invalid, or
                            OutcomeUnknown (the launch takes effect, and its reply is lost).
    grant(request)          Grants a `QuotaRequest` for a small increase, which is pending till now.
    leftovers()             The ids, as `Cloud.resources` gives them, of all that exists in any
                            region and serves less than a whole lab, seen without the adapter.
    create_stranger(name)   Makes a running on-demand VM with one `gpu` in `region`, as a person
                            would in the console: with no tag of gpud's, none of its user data, and
                            a key that the tests lack. A stop keeps its disk. After `need_ssh()` it
                            takes logins. Returns its id, as `unmanaged_vms` gives it.
    admitted(instance)      The set of single addresses, such as "10.0.0.4", to which the cloud's
                            rules open all of its ports, seen without the adapter.
"""

from importlib import import_module

CLOUDS = ("aws", "azure", "gcp", "sandbox")


def harness_for(cloud, folder):
    return import_module(f"tests.clouds.{cloud}.harness").Harness(folder)
