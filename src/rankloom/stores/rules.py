"""An engine's synonyms and rules, as a store keeps them: JSON text, which `search.rules` gives a meaning."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

from rankloom._errors import InputError


class RulesChanged(InputError):
    """Somebody else changed the rules since the caller read them."""


@dataclass(frozen=True, eq=False)
class StoredRules:
    text: str
    changed: float  # seconds since 1970. Between a folder and its cluster, the later change wins.

    @cached_property
    def tag(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]

    def require(self, tag: str | None) -> None:
        if tag not in (None, self.tag):
            raise RulesChanged("The rules have changed since they were read. Read them again.")

    def to_bytes(self) -> bytes:
        return json.dumps({"changed": self.changed, "text": self.text}, ensure_ascii=False).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "StoredRules":
        saved = json.loads(content)
        return cls(saved["text"], saved["changed"])


NO_RULES = StoredRules('{"synonyms": [], "rules": []}', 0.0)
