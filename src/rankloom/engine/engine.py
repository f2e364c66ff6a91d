"""The engine as a program sees it."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from rankloom._errors import InputError
from rankloom.engine.documents import add_documents, get_document, update_documents
from rankloom.engine.rules import set_rules, set_rules_from
from rankloom.query.expressions import nn_clauses
from rankloom.query.where import Where
from rankloom.search.answer import answer
from rankloom.search.conditions import query_vectors, read_context, read_expression
from rankloom.search.hits import Hits
from rankloom.search.models import Models
from rankloom.search.pipeline import Pipeline
from rankloom.search.rank import MOST_HITS, rank, read_hits
from rankloom.search.request import Matching, Request, Stage, check_text, expression_text, read_id
from rankloom.search.similar import similar
from rankloom.stores.opening import open_store
from rankloom.stores.protocol import Store
from rankloom.suggestions.suggester import Suggester
from rankloom.tables import TableSource


class Engine:
    """A fitted search engine. Get one from `Engine.open` or `rankloom.fit`; threads may share it.

    Each call sees every change that any process had committed when the call began.
    """

    def __init__(self, store: Store[Models]) -> None:
        self._store, self._suggester = store, Suggester(store)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> Self:
        """An engine's folder, or the address to which one was published, such as https://host:9200/shop."""
        return cls(open_store(folder, Models.load))

    def search(
        self,
        text: str,
        k: int = 10,
        *,
        where: str | Where | None = None,
        context: Mapping[str, Any] | None = None,
        offset: int = 0,
        fields: Iterable[str] | None = None,
        explain: bool = False,
        filters: dict[str, Any] | None = None,
        facets: Iterable[str] | None = None,
        sort: Iterable[str] | None = None,
        group: str | None = None,
        highlight: Iterable[str] | None = None,
        matching: Matching | None = None,
        prefix: bool = False,
        stage: Stage = "ranked",
    ) -> Hits:
        """The best `k` documents for `text`, which is only ever text: no character in it is an operator.

        `where` is an expression that every hit matches. `context` describes the searcher by the label
        table's context columns; any may be left out. `offset` skips that many hits, and `fields` names
        the only fields to return. `stage` can ask for what keywords or the embedding find alone, or for the
        `unfiltered` ranking. With `prefix`, the last word is still being typed, and is always completed.

        For a results page, `filters` maps fields to wanted values or ranges; `facets` and `highlight` name
        fields; `sort` names fields too, with `-` to descend; and `group` keeps one hit for each value of a
        field. All but `highlight` turn on close `matching`, which has a total, and under which an empty
        text matches everything. docs/search/results-page.md has the details.
        """
        (options := dict(locals())).pop("self")
        request = Request(**options)
        with self._store.reading() as reader:
            return answer(reader, request)

    def rank(
        self,
        text: str,
        hits: Iterable[Any],
        *,
        context: Mapping[str, Any] | None = None,
        k: int | None = None,
        offset: int = 0,
        fields: Iterable[str] | None = None,
        explain: bool = False,
    ) -> Hits:
        """Another engine's `hits` for `text`, in a better order: all of them, unless `k` limits them.

        A hit is an id, or a dict with `id` and perhaps `score`. An unknown id keeps its place. Until a ranker
        has been trained, the order stays as it is. The text may be empty, as on a category page.
        """
        listed = read_hits(hits)
        options: dict[str, Any] = {"context": context, "offset": offset, "fields": fields, "explain": explain}
        request = Request(text, MOST_HITS if k is None else k, **options)
        with self._store.reading() as reader:
            return rank(reader, request, listed)

    def similar(
        self,
        doc_id: str,
        k: int = 10,
        *,
        where: str | Where | None = None,
        filters: dict[str, Any] | None = None,
        fields: Iterable[str] | None = None,
    ) -> Hits:
        """The `k` other documents that are most like this one. The options are as in `search`."""
        options: dict[str, Any] = {"where": where, "filters": filters, "fields": fields}
        with self._store.reading() as reader:
            return similar(reader, Request(k=k, **options), doc_id)

    def embed(self, texts: Iterable[str]) -> np.ndarray:
        """(texts, dimension) float32 unit rows: the texts as queries, under the default embedding."""
        if not isinstance(texts, Iterable) or isinstance(texts, str | bytes | Mapping):
            raise InputError('`texts` must be a list, such as ["red shoes"].')
        for text in (texts := list(texts)):
            check_text(text)
        models = self._store.latest().models
        if not models.embeddings:
            raise InputError("This engine has no embedding. Fit it with labels, or with --pretrained.")
        queries = models.embedded(models.read_queries(texts or [""], None))
        return queries.embeddings[models.embeddings[0]][: len(texts)]

    def suggest(self, text: str, k: int = 8) -> list[str]:
        """Up to `k` searches that complete `text`: popular past ones, then titles. Each finds something."""
        return self._suggester.suggest(text, k)

    def match(
        self, expression: str | Where, text: str | None = None, *, context: Mapping[str, Any] | None = None
    ) -> list[str]:
        """The ids of all documents that match, oldest first. `text` is what `nn` clauses are near to."""
        request = Request("" if text is None else text, context=context)
        pipeline = Pipeline.latest(self._store)
        models, queries = pipeline.models, None
        parsed = read_expression(expression_text(expression), models)
        table = read_context(request.context, models, parsed).table
        if text is not None and any(nn_clauses(parsed)):
            queries = pipeline.prepare(models.read_queries([text], table))
        matching = pipeline.snapshot.narrowed(parsed, query_vectors(parsed, models, queries, table))
        return matching.ids(matching.docs())

    def add(self, docs: TableSource) -> int:
        """Add documents, each replacing any with its id: all of them or none. Returns how many.

        `docs` is a list of dicts, a data frame or a path. They are durable and searchable on return.
        """
        return add_documents(self._store, docs)

    def update(self, docs: TableSource) -> int:
        """Change some fields of documents: all of them or none. Returns how many.

        Each needs its id. The other fields stay, and None removes one.
        """
        return update_documents(self._store, docs)

    def delete(self, ids: Iterable[str]) -> int:
        """Delete these documents, and return how many of them there were."""
        is_many = isinstance(ids, Iterable) and not isinstance(ids, str | bytes | Mapping)
        return self._store.delete([read_id(each) for each in (ids if is_many else [ids])])

    def get(self, doc_id: str) -> dict[str, Any] | None:
        """The document's fields, or None."""
        return get_document(self._store, read_id(doc_id))

    def set_rules(self, rules: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """Replace all synonyms and rules, for the next search in every process. A bad one changes nothing.

        `rules` is a dict as in docs/search/rules.md, or the path of a JSON file or of Solr's `synonyms.txt`.
        """
        if isinstance(rules, str | os.PathLike):
            set_rules_from(self._store, rules)
        else:
            set_rules(self._store, rules)

    @property
    def rules(self) -> dict[str, Any]:
        """A copy of the synonyms and rules, as they were set."""
        return json.loads(self._store.latest().rules.text)

    def __len__(self) -> int:
        return len(self._store.latest().snapshot)

    def close(self) -> None:
        self._suggester.close()
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
