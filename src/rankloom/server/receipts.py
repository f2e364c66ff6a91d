"""A search that waits to be logged. Its caller holds the record, signed, so that any worker can log it."""

import base64
import hmac
import json
import time
import zlib

from rankloom._errors import InputError
from rankloom.stores.journal import LoggedSearch

_VALID_SECONDS = 86_400


def receipt_for(search: LoggedSearch, secret: str) -> str:
    content = base64.urlsafe_b64encode(zlib.compress(json.dumps(search._asdict()).encode(), 1)).decode()
    return f"{content}.{_signature(content, secret)}"


def search_in(receipt: str, secret: str) -> LoggedSearch:
    content, _, signature = receipt.partition(".")
    if not hmac.compare_digest(signature.encode(), _signature(content, secret).encode()):
        raise InputError("The receipt is not from this server. Send the one that came with the search.")
    fields = json.loads(zlib.decompress(base64.urlsafe_b64decode(content)))
    # During an upgrade, another worker's release may log more of a search, or less.
    search = LoggedSearch(**{name: fields[name] for name in LoggedSearch._fields if name in fields})
    if time.time() - search.time > _VALID_SECONDS:
        raise InputError("The receipt is more than a day old, so its search can no longer be logged.")
    return search


def _signature(content: str, secret: str) -> str:
    return hmac.digest(secret.encode(), b"receipt:" + content.encode(), "sha256").hex()[:32]
