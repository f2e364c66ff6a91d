"""How a search was carried out, why each hit was retrieved, and what drove its score."""

from collections.abc import Iterator
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from rankloom.search.access import PublicModels
from rankloom.search.collectors.page import Page
from rankloom.search.rewriting.forms import held_forms
from rankloom.search.rules.effects import Firing
from rankloom.search.tier import Tier

_PUBLIC = "retrieved_by", "matched", "exact"


def provenance(page: Page) -> None:
    """What every search reports: the stages' notices, and for the log, the sources of each hit."""
    first = page.tiers[0]
    for stage in first.stages:
        page.notices += stage.notices(first)
    page.of_page["_sources"] = tuple(page.for_each_hit(_sources))


def explanations(page: Page) -> None:
    if page.request.explain:
        explained = page.for_each_hit(partial(_explained, page.firing))
        if isinstance(page.reader.commit.models, PublicModels):  # The rest may tell of private fields.
            explained = [
                {key: each[key] for key in _PUBLIC if key in each} | {"drivers": []} for each in explained
            ]
        else:
            page.of_page["plan"] = (*_plan(page), *page.firing.plan())
        page.of_hits["explanation"] = explained


def _sources(tier: Tier) -> list[tuple[str, ...]]:
    found = np.isfinite(tier.candidates.all_ranks.T[tier.places.values]).tolist()
    return [tuple(compress(tier.candidates.ranked_by, each)) for each in found]


def _plan(page: Page) -> Iterator[str]:
    tier = page.tiers[0]
    batch, models = tier.batch, tier.batch.models
    if page.matches is not None or page.conditions.by_field:
        step, view = ("close matching", page.matches.view) if page.matches else ("where", batch.snapshot)
        yield f"{step}: {len(view):,} of {len(page.reader.commit.snapshot):,} documents match"
    for source in tier.sources:
        yield f"{source.name}: {source.describe(batch, tier.candidates.proposals[source.name])}"
    if models.embeddings and (selection := models.settings.index.embed_where):
        yield f"embeddings retrieve only documents that match {selection}"
    for stage in tier.stages:
        yield from stage.plan(tier)


def _explained(firing: Firing, tier: Tier) -> Iterator[dict[str, Any]]:
    batch, places = tier.batch, tier.places.values
    records, rows = batch.snapshot.records(tier.candidates.docs.values[places])
    by_stages: dict[str, list[Any]] = {"drivers": [[]] * len(rows)}
    for stage in tier.stages if len(rows) else ():
        by_stages |= stage.explain(tier)
    if tier.cause:
        by_stages["rules"] = firing.reasons(tier.cause, batch.snapshot, tier.candidates.docs.values[places])
    for at, (row, place) in enumerate(zip(rows, places, strict=True)):
        matched = {
            name: list(
                dict.fromkeys(
                    form.spelling for form in held_forms(batch.queries.words[0], tokens.row(row)) if form
                )
            )
            for name, tokens in records.tokens.items()
        }
        ranks = dict(zip(tier.candidates.ranked_by, tier.candidates.all_ranks[:, place], strict=True))
        yield {
            "retrieved_by": {source: int(rank) for source, rank in ranks.items() if np.isfinite(rank)},
            "matched": {name: found for name, found in matched.items() if found},
            **{key: values[at] for key, values in by_stages.items() if values[at] is not None},
        }
