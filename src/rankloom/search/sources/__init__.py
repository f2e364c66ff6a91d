"""Sources propose candidates. They run in this order, and each sees what the earlier ones proposed."""

from rankloom.search.models import Models
from rankloom.search.request import Request
from rankloom.search.sources.embeddings import Embedding
from rankloom.search.sources.exact import Exact
from rankloom.search.sources.keywords import Keywords
from rankloom.search.sources.source import Source
from rankloom.search.sources.votes import Votes

SOURCES: list[type[Source]] = [Keywords, Exact, Embedding, Votes]


def sources_for(models: Models, request: Request) -> list[Source]:
    return [source for kind in SOURCES for source in kind.of(models, request)]
