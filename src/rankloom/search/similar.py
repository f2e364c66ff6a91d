"""`similar`: the documents most like a given one, by its words and by each embedding."""

import uuid

import numpy as np

from rankloom._arrays import Ragged
from rankloom._errors import InputError
from rankloom.index.segment import field_weights
from rankloom.query.expressions import nn_clauses
from rankloom.records import Records
from rankloom.search.candidates import Candidates, Proposal
from rankloom.search.collectors.fields import stored_fields
from rankloom.search.conditions import Conditions
from rankloom.search.filters import read_conditions
from rankloom.search.hits import Hit, Hits
from rankloom.search.models import KEYWORD, Models
from rankloom.search.rank import plain_page
from rankloom.search.request import Request, read_id
from rankloom.search.rules.compiled import rules_of
from rankloom.stores.protocol import Reader, Snapshot
from rankloom.text import hash_texts
from rankloom.text.ngrams import search_terms

_MOST_TERMS = 40


class UnknownDocument(InputError):
    pass


def similar(reader: Reader[Models], request: Request, doc_id: object) -> Hits:
    """Of `request`, it reads `k`, `where`, `filters` and `fields`."""
    faults = list[str]()
    models, snapshot = reader.commit.models, reader.commit.snapshot.tolerating(faults)
    shown = rules_of(reader.commit).visible(reader.commit.snapshot).tolerating(faults)
    (doc,) = docs = snapshot.locate(hash_texts([name := read_id(doc_id)]))
    if doc < 0:
        raise UnknownDocument(f"There is no document with the id {name[:80]!r}.")
    records, rows = snapshot.records(docs)
    own = records.take(rows)
    view = _conditions(request, own, models).narrow(shown)

    depth = max(request.k + 1, models.settings.ranker.candidates)
    found = {KEYWORD: view.keyword(*_telling_terms(own, snapshot, models), depth)}
    for name in filter(models.uses_source, models.embeddings):
        found[name] = view.nearest(name, own.embeddings[name], depth)
    candidates = Candidates.of(
        {
            name: Proposal(docs.keep(docs.values != doc), scores[docs.values != doc])
            for name, (docs, scores) in found.items()
        }
    )
    scores = candidates.fusion(found) if len(found) > 1 else candidates.scores[KEYWORD]
    best = candidates.docs.best(scores, request.k).values
    stored_fields(page := plain_page(reader, request, shown.ids(candidates.docs.values[best]), []))
    hits = tuple(map(Hit, page.ids, scores[best].tolist(), page.of_hits["fields"]))
    return Hits(hits, uuid.uuid4().hex, bool(faults), (*faults, *page.notices))


def _conditions(request: Request, own: Records, models: Models) -> Conditions:
    """An `nn` clause means near to the document."""
    by_field = read_conditions(request, models)
    names = {clause.embedding for each in by_field.values() for clause in nn_clauses(each)}
    return Conditions(by_field, {name: models.searchable_vectors(own, name) for name in names})


def _telling_terms(own: Records, snapshot: Snapshot, models: Models) -> tuple[Ragged, np.ndarray]:
    """The document's terms with the highest tf-idf, of those that some other holds too, and that weight."""
    by_field = [search_terms(tokens).values for tokens in own.tokens.values()]
    terms, places = np.unique(np.concatenate(by_field), return_inverse=True)
    counts = np.bincount(places, np.repeat(field_weights(own, models.schema.title), list(map(len, by_field))))
    weights = np.sqrt(counts) * snapshot.idf(terms, ())[0] * (snapshot.frequencies(terms) > 1)
    best = np.argsort(-weights, kind="stable")[: min(_MOST_TERMS, np.count_nonzero(weights))]
    return Ragged.from_lengths(terms[best], [len(best)]), weights[best].astype(np.float32)
