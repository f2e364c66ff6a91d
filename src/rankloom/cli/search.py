"""`rankloom search` and `rankloom suggest`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from rankloom._console import stderr
from rankloom._errors import InputError
from rankloom.cli import options
from rankloom.cli.display import plain, print_answer, say
from rankloom.cli.opening import any_store
from rankloom.cli.request_flags import flag_for, request_of, with_request_flags
from rankloom.search.request import OPTIONS

EXAMPLES = options.examples(
    'search shop.engine "runing shoes" --explain',
    "search shop.engine shoes --where '(range price :lt 80)'",
    "search shop.engine --queries queries.csv -o run.csv",
)
_FOR_TABLES = "k", "where", "prefix", "stage"  # the options that can hold for every query of a table


@with_request_flags
def search(
    engine: options.EngineOrCluster,
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="The query. Put -- before one that starts with -.")
    ] = None,
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    queries: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table with a `query` column, to search in bulk.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="RUN", help="With --queries: the run to write, as CSV or .trec."
        ),
    ] = None,
    encoding: options.Encoding = None,
    **flags: Any,
) -> None:
    """Search for one text, or for every query in a table."""
    if (text is None) == (queries is None):
        raise InputError("Give either a text to search for, or --queries FILE -o RUN.csv.")
    if queries is None and output:
        raise InputError("-o goes with --queries. To save one search, use --json > FILE.")
    request = request_of(text or "", flags)
    given = [field.name for field in OPTIONS if getattr(request, field.name) != field.default]
    single = [flag_for(name) for name in given if name not in _FOR_TABLES] + ["--json"] * as_json
    if queries is not None and single:
        raise InputError(
            f"Options such as {single[0]} go with a single text. In a table, context is columns."
        )
    if queries is not None and (output is None or output.resolve() == queries.resolve()):
        raise InputError("--queries needs -o RUN.csv: another file, to write the results to.")

    from rankloom.evaluation.runs import filtered, read_searches, write_run
    from rankloom.search.answer import answer
    from rankloom.search.pipeline import Pipeline

    with any_store(engine) as store:
        if queries is not None and output is not None:
            pipeline = filtered(Pipeline.latest(store), request.where)
            searches, query_ids = read_searches(pipeline, queries, encoding)
            write_run(pipeline, searches, query_ids, request, output)
            stderr.print(f"Wrote the results of {len(searches):,} searches to {output}", soft_wrap=True)
            return
        with store.reading() as reader:
            hits = answer(reader, request)
    print_answer(hits, reader.commit.models, request, as_json)


def suggest(
    engine: options.EngineOrCluster,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help='What has been typed; "" for the most popular.')
    ],
    k: Annotated[int, typer.Option("-k", metavar="N", help="How many suggestions.")] = 8,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Complete a text from popular past searches and from titles."""
    from rankloom.engine.engine import Engine

    with Engine.open(engine) as opened:
        suggestions = opened.suggest(text, k)
    if as_json:
        print(json.dumps({"suggestions": suggestions}, ensure_ascii=False))
    else:
        for each in suggestions:
            say(plain(each, 200))
