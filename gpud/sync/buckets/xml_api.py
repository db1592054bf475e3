"""The requests that S3 and Cloud Storage's XML API have in common."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import ClassVar
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element

from gpud.sync.buckets.service import Service, nanoseconds
from gpud.vm.sync.entries import FILE, Entry, Problem
from gpud.vm.sync.threads import started
from gpud.vm.sync.web import Refused, Request

HOW_TO_PAY = (
    "`gpud sync` and `gpud bucket ls` open it with --requester-pays, "
    "and you are then billed for the requests and downloads."
)
_DIGEST = re.compile(r"[0-9a-f]{32}(-\d+)?")


class XmlService(Service):
    scheme: str
    listing_options: ClassVar[dict[str, str]] = {}

    def objects(self, prefix: str, page_size: int | None = None) -> Iterator[Entry]:
        query = {"list-type": "2", "prefix": prefix, **self.listing_options}
        if page_size:
            query["max-keys"] = str(page_size)
        page = self.ask(self.request("GET", query=query))
        while True:
            if page.tag != "ListBucketResult":
                raise Problem("the reply is not a listing")
            next_page: Callable[[], Element] | None = None
            if page.findtext("IsTruncated") == "true":
                if not (token := page.findtext("NextContinuationToken")):
                    raise Problem("the listing was cut short")
                onward = self.request("GET", query={**query, "continuation-token": token})
                next_page = partial(self.ask, onward)
                # The next page is fetched early, unless the caller only wants a sample.
                if not page_size:
                    next_page = started(next_page)
            decode = unquote_plus if page.findtext("EncodingType") else str
            for item in page.findall("Contents"):
                tag = item.findtext("ETag", "").strip('"')
                yield Entry(
                    decode(item.findtext("Key", "")),
                    FILE,
                    int(item.findtext("Size", "")),
                    nanoseconds(datetime.fromisoformat(item.findtext("LastModified", ""))),
                    None,
                    tag,
                    tag if _DIGEST.fullmatch(tag) else "",
                )
            if next_page is None:
                return
            page = next_page()

    def buckets(self) -> list[str]:
        page = self.ask(Request("GET", f"{self.endpoint}/", self.account_headers()))
        return [f"{self.scheme}://{name.text}" for name in page.iterfind("Buckets/Bucket/Name")]

    def account_headers(self) -> dict[str, str]:
        return {}

    def location(self) -> str | None:
        return self.ask(self.request("GET", query={"location": ""})).text

    def open_upload(self, key: str, entry: Entry) -> str:
        request = self.request("POST", key, {"uploads": ""}, self.metadata(entry))
        return self.ask(request).findtext("UploadId", "")

    def uploaded_parts(self, key: str, upload: str) -> dict[int, str]:
        parts, query = {}, {"uploadId": upload}
        while True:
            page = self.ask(self.request("GET", key, query))
            for part in page.findall("Part"):
                parts[int(part.findtext("PartNumber", "")) - 1] = part.findtext("ETag", "")
            if page.findtext("IsTruncated") != "true":
                return parts
            query["part-number-marker"] = page.findtext("NextPartNumberMarker", "")

    def abandon_upload(self, key: str, upload: str) -> None:
        with suppress(Refused):  # The upload may be finished, or cleared by a lifecycle rule.
            self.send(self.request("DELETE", key, {"uploadId": upload}))

    def part_request(self, key: str, upload: str, index: int) -> Request:
        return self.request("PUT", key, {"partNumber": str(index + 1), "uploadId": upload})

    def finish_request(self, key: str, upload: str, entry: Entry) -> Request:
        return self.request("POST", key, {"uploadId": upload}, self.condition(entry))
