"""What is said of all the matches, and not of the page: the words dropped, and facets."""

from rankloom.query.syntax import MAX_K
from rankloom.search.close.matches import dropped_words
from rankloom.search.collectors.page import Page
from rankloom.search.facets import facet, read_facets
from rankloom.tables import canonical

_WORDS_NAMED = 10


def edge_notices(page: Page) -> None:
    if page.matches is None:
        return
    if page.matches.by_words and (
        dropped := dropped_words(page.matches, page.tiers[0].batch.queries, page.conditions)
    ):
        named = ", ".join(f"`{word[:40]}`" for word in dropped[:_WORDS_NAMED])
        page.notices.append(f"no result has every word, so these were dropped: {named}.")
    if (total := page.of_page["total"]) > MAX_K:
        page.notices.append(f"only the first {MAX_K:,} of the {total:,} results can be paged to.")


def facets(page: Page) -> None:
    """Each field is counted without its own filter, so that its other values can still be chosen."""
    if page.edge is None or page.matches is None or not page.request.facets:
        return
    models, counted = page.reader.commit.models, {}
    chosen = {canonical(name): value for name, value in (page.request.filters or {}).items()}
    chosen = {models.settings.our_name(name): value for name, value in chosen.items()} | chosen
    for name, field in zip(page.request.facets, read_facets(page.request.facets, models), strict=True):
        is_filtered = field.name in page.conditions.by_field
        matches = page.edge.cut(page.conditions.without(field.name)) if is_filtered else page.matches
        counted[name] = facet(matches.view, field, page.group, chosen.get(field.name))
        if page.matches.is_anew and not matches.is_anew and "values" in counted[name]:
            # No match has a chosen value, so words were dropped to fill the page. That is its count.
            shown = facet(page.matches.view, field, page.group, chosen.get(field.name))["values"]
            counts = {each["value"]: each["count"] for each in shown}
            for each in counted[name]["values"]:
                each["count"] = each["count"] or counts.get(each["value"], 0)
    page.of_page["facets"] = counted
