"""`rankloom rank` and `rankloom similar`."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from rankloom._errors import InputError
from rankloom.cli import options
from rankloom.cli.display import print_answer
from rankloom.cli.opening import any_store
from rankloom.cli.request_flags import request_of
from rankloom.search.request import OPTIONS, Request

Fields = Annotated[str | None, Option(metavar="A,B", help="Return only these fields.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def rank(
    engine: options.EngineOrCluster,
    text: Annotated[str, Argument(metavar="TEXT", help='The query; "" for a category page.')],
    ids: Annotated[list[str] | None, Argument(metavar="ID...", help="The hits, best first.")] = None,
    hits: Annotated[
        Path | None,
        Option(metavar="FILE", help="The hits as JSON: a list, or an OpenSearch answer. - is stdin."),
    ] = None,
    k: Annotated[int | None, Option("-k", metavar="N", help="How many hits; by default all.")] = None,
    offset: Annotated[int, Option(metavar="N", help="Skip this many hits, for a later page.")] = 0,
    context: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="About the searcher, such as recent=p3,p8.")
    ] = None,
    fields: Fields = None,
    explain: Annotated[bool, Option("--explain", help="Say why each hit is there.")] = False,
    as_json: AsJson = False,
) -> None:
    """Put another engine's hits in a better order."""
    if (not ids) == (hits is None):
        raise InputError("Give the hits either as ids after the text, or with --hits FILE.")

    from rankloom.search import rank as ranking

    listed = ranking.read_hits(ids if hits is None else _hits_in(hits))
    k = ranking.MOST_HITS if k is None else k
    request = _request(text, k=k, offset=offset, context=context or None, fields=fields, explain=explain)
    with any_store(engine) as store, store.reading() as reader:
        print_answer(ranking.rank(reader, request, listed), reader.commit.models, request, as_json)


def similar(
    engine: options.EngineOrCluster,
    doc_id: Annotated[str, Argument(metavar="ID", help="The document to find others like.")],
    k: Annotated[int, Option("-k", metavar="N", help="How many hits.")] = 10,
    where: Annotated[str | None, Option(metavar="EXPR", help="A filter, such as (term brand:acme).")] = None,
    filters: Annotated[
        str | None, Option(metavar="JSON", help='Fields and their wanted values, as {"brand": ["acme"]}.')
    ] = None,
    fields: Fields = None,
    as_json: AsJson = False,
) -> None:
    """List the documents that are most like one."""
    from rankloom.search import similar as likeness

    request = _request("", k=k, where=where, filters=filters, fields=fields)
    with any_store(engine) as store, store.reading() as reader:
        print_answer(likeness.similar(reader, request, doc_id), reader.commit.models, request, as_json)


def _request(text: str, **flags: Any) -> Request:
    return request_of(text, {field.name: field.default for field in OPTIONS} | flags)


def _hits_in(path: Path) -> object:
    try:
        given = json.loads(sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f'{path} is not JSON ({error}). Write it like [{{"id": "p3"}}].') from None
    while isinstance(given, dict) and "hits" in given:
        given = given["hits"]
    return given
