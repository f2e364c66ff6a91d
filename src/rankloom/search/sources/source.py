"""What a source of candidates must provide."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from rankloom.search.batch import Batch
from rankloom.search.candidates import Proposal
from rankloom.search.models import Models
from rankloom.search.request import Request


class Source(ABC):
    name: str
    score_name = "score"  # what an explanation calls its score
    uses_labels = False
    rising = True  # A ranker may only raise a document for being ranked higher here.

    @classmethod
    def of(cls, models: Models, request: Request) -> Sequence["Source"]:
        """The sources of this kind that take part in the request."""
        return [cls()] if request.is_ranked else []

    @abstractmethod
    def propose(self, batch: Batch, depth: int, earlier: Mapping[str, Proposal]) -> Proposal:
        """At most `depth` documents for each query."""

    def describe(self, batch: Batch, proposal: Proposal) -> str:
        """For the plan of a single search."""
        return f"{len(proposal.scores):,} candidates"
