"""`gpud bucket ls` and `create`."""

import re
from typing import Any

import click

from gpud.cli.output import json_option, print_json, print_note, print_result, print_table
from gpud.client import Client
from gpud.errors import GpudError, UsageError
from gpud.sync import places


# In --help: Working on one 6, bucket
@click.group()
def bucket() -> None:
    """List and create buckets.

    Example: gpud bucket ls
    """


@bucket.command("ls")
@click.argument("url", required=False)
@click.option("--requester-pays", is_flag=True, help="Accept a requester-pays bucket's charges.")
@json_option
def list_buckets(url: str | None, requester_pays: bool, as_json: bool) -> None:
    """List buckets, or the objects in one.

    With no URL, lists the buckets of each cloud in the settings. s3://, gs:// or az:// picks one.

    Example: gpud bucket ls s3://my-data/imagenet
    """
    from gpud.sync.buckets.registry import cloud_tables
    from gpud.sync.display import format_size
    from gpud.sync.model import shown_name

    place = places.parse_bucket(url, needs_name=False) if url else None
    if requester_pays:
        places.check_can_bill_requester(place)
    if url and place and place.bucket:
        from gpud.sync.measure import objects_at

        objects = objects_at(url, requester_pays)[1]
        rows: list[dict[str, Any]] = [{"key": e.name, "size": e.size} for e in objects]
        table = [(shown_name(row["key"]), format_size(row["size"])) for row in rows]
        headers = ["KEY", "SIZE"]
    else:
        enabled = [c for c in cloud_tables().enabled if c in places.CLOUD_OF_SCHEME.values()]
        if not (place or enabled):
            raise UsageError("The settings name no cloud with buckets. Add s3://, gs:// or az://.")
        rows = _buckets([place] if place else [places.BucketPlace(c, "", "") for c in enabled])
        table = [(row["url"], row["cloud"]) for row in rows]
        headers = ["BUCKET", "CLOUD"]
    if as_json:
        print_json(rows)
    else:
        print_table(headers, table, right=["SIZE"])


@bucket.command()
@click.argument("url")
@click.option("--region", help="Default: where your machines in that cloud are.")
@click.option("--near", metavar="NAME", help="Put it in this machine's region.")
@json_option
def create(url: str, region: str | None, near: str | None, as_json: bool) -> None:
    """Create a private bucket. An empty one costs nothing.

    Example: gpud bucket create s3://my-data --near lab
    """
    from gpud.sync.buckets.registry import explained, open_service

    place = places.parse_bucket(url)
    if place.path:
        raise UsageError(f"Give the bucket alone, without {place.path}. Folders need no creating.")
    url = places.shown(url)
    if region and near:
        raise UsageError("Give --region or --near, not both.")
    if region and not re.fullmatch("[a-z0-9-]+", region := region.strip().lower()):
        raise UsageError(f"{region!r} is not the name of a region.")
    if place.cloud == "azure" and (region or near):
        raise UsageError("A container is in its storage account's region. Choose that account.")
    if place.cloud != "azure" and not region:
        region = _region_of_machines(place.cloud, near)
    service = open_service(place)
    with explained(service, f"{url} was not created"):
        service.create(region)
    text = f"{url} is created{f' in {region}' if region else ''}, and private."
    print_result(as_json, {"url": url, "cloud": place.cloud, "region": region}, text)


def _buckets(accounts: list[places.BucketPlace]) -> list[dict[str, Any]]:
    """Lists each cloud's buckets. One cloud's failure does not hide those of the others."""
    from gpud.sync.buckets.registry import explained, open_service

    rows, errors = [], []
    for place in accounts:
        try:
            service = open_service(place)
            with explained(service, f"The buckets in {place.cloud} cannot be listed"):
                rows += [{"url": url, "cloud": place.cloud} for url in service.buckets()]
        except GpudError as error:
            errors.append(error)
    last = errors.pop() if len(errors) == len(accounts) else None
    print_note(*map(str, errors))
    if last:
        raise last
    return rows


def _region_of_machines(cloud: str, name: str | None) -> str:
    regions = {m["region"] for m in Client().status(name) if m["cloud"] == cloud and m["region"]}
    if len(regions) == 1:
        return regions.pop()
    if name:
        raise UsageError(f"{name} is not in {cloud}. Choose a bucket in its cloud, or a --region.")
    where = f"are in {', '.join(sorted(regions))}" if regions else "do not show where it should be"
    raise UsageError(f"Your machines in {cloud} {where}. Add --near NAME or --region REGION.")
