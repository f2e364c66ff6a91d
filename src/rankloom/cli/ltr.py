"""`rankloom ltr`: train, apply, measure and export a ranker on a file of feature vectors."""

import ast
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rankloom._console import progress, stderr
from rankloom._errors import InputError

if TYPE_CHECKING:
    from rankloom.ltr._ranker import Ranker
    from rankloom.ltr.formats._data import RankingData

app = typer.Typer(help="Train, measure and export a ranker on feature vectors.", no_args_is_help=True)

_RANKERS = ("LambdaMART", "MART", "RankNet", "LambdaRank")
_FEATURES_SHOWN = 10
_CREATE_MODEL = "POST /_ltr/_featureset/YOUR_SET/_createmodel"
_UPLOADS = {
    "elasticsearch": _CREATE_MODEL,
    "opensearch": _CREATE_MODEL,
    "solr": "PUT /solr/YOUR_COLLECTION/schema/model-store",
}

Model = Annotated[Path, Argument(metavar="MODEL", help="A model from `train`, or one of RankLib's.")]
Data = Annotated[Path, Argument(metavar="DATA", help="A LETOR or SVMlight file, or a table.")]
Gain = Annotated[str, Option(metavar="NAME", help="exponential (2^grade - 1) or linear.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="If the data is not UTF-8.")]
QueryColumn = Annotated[str | None, Option(metavar="NAME", help="A table's, if not qid, query_id or query.")]
GradeColumn = Annotated[
    str | None, Option(metavar="NAME", help="A table's, if not grade, label or relevance.")
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column that is no feature. Repeatable.")
]
TrainingMetric = Annotated[str, Option(metavar="NAME", help="ndcg, err, mrr or map, with an optional @k.")]
Setting = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="NAME=VALUE", help="Any of the ranker's settings, such as max_leaves=63. Repeatable."
    ),
]


@app.command()
def train(
    data: Data,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")
    ] = None,
    ranker: Annotated[
        str, Option(metavar="NAME", help="lambdamart, mart, ranknet or lambdarank.")
    ] = "lambdamart",
    valid: Annotated[Path | None, Option(metavar="DATA", help="Validation data, for early stopping.")] = None,
    cv: Annotated[
        int | None, Option(metavar="N", min=2, help="Cross-validate on this many folds of queries.")
    ] = None,
    metric: TrainingMetric = "ndcg@10",
    gain: Gain = "exponential",
    setting: Setting = None,
    init_model: Annotated[
        Path | None, Option(metavar="MODEL", help="A model to go on training from.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="The random seed.")] = 0,
    threads: Annotated[int | None, Option(metavar="N", min=1, help="By default, all cores.")] = None,
    encoding: Encoding = None,
    query_column: QueryColumn = None,
    grade_column: GradeColumn = None,
    ignore: Ignore = None,
) -> None:
    """Train a ranker and save it, or cross-validate it, or both."""
    import rankloom.ltr
    from rankloom.ltr.formats._data import query_folds, take_rows
    from rankloom.ltr.formats._files import check_output
    from rankloom.ltr.formats._sources import DataReader, Features

    if output is None and cv is None:
        raise InputError("Add -o MODEL to save the ranker, or --cv 5 to only measure it.")
    check_output(output, data, valid)
    model = make_ranker(ranker, setting, metric=metric, gain=gain, random_state=seed, n_jobs=threads)
    start = None if init_model is None else rankloom.ltr.load(init_model)

    reader = DataReader(encoding, query_column, grade_column, ignore or ())
    rows = reader.read(data, None if start is None else Features.of_model(start))
    features = Features.of_data(rows) if start is None else Features.of_model(start)
    held_out = None if valid is None else reader.read(valid, features)
    print(f"{data}: {len(rows.y):,} rows, {len(set(rows.qid.tolist())):,} queries, {features.count} features")

    def fit(part: "RankingData", label: str) -> None:
        settings = model.get_params()
        rounds = settings.get("n_estimators", settings.get("n_epochs"))
        eval_set = None if held_out is None else (held_out.X, held_out.y, held_out.qid)
        with progress(label, rounds if isinstance(rounds, int) else None) as advance:
            model.fit(
                part.X, part.y, qid=part.qid, eval_set=eval_set, feature_names=features.names,
                init_model=start, callback=lambda _: advance(1),
            )  # fmt: skip

    if cv is not None:
        total = 0.0
        fold_of_row, fold_sizes = query_folds(rows.qid, cv, seed)
        for fold, n_queries in enumerate(fold_sizes):
            fit(take_rows(rows, fold_of_row != fold), f"Fold {fold + 1} of {cv}")
            value = _print_score(f"fold {fold + 1}", model, take_rows(rows, fold_of_row == fold))
            total += value * n_queries
        print(f"{'all folds':<10} {model.metric}  {total / sum(fold_sizes):.4f}")
    if output is not None:
        fit(rows, "Training")
        model.save(output)
        _print_score("train", model, rows)
        if held_out is not None:
            _print_score("valid", model, held_out)
        print_importances(model, features.names or rows.feature_names)
        print(f"Saved {type(model).__name__} after {model.best_iteration_} rounds to {output}")


def make_ranker(name: str, settings: list[str] | None, **options: Any) -> Any:
    import rankloom.ltr

    kind = next((kind for kind in _RANKERS if kind.lower() == name.lower()), None)
    if kind is None:
        raise InputError(f"--ranker {name} is not known. Choose from {', '.join(_RANKERS).lower()}.")
    return getattr(rankloom.ltr, kind)(**options).set_params(**dict(map(_parse_setting, settings or [])))


def _parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise InputError(f"--set {text} has no value. Write it like --set max_leaves=63.")
    name = name.replace("-", "_")
    try:
        return name, ast.literal_eval(value.capitalize())  # Capitals turn true and none into Python.
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return name, value


def _print_score(label: str, model: "Ranker", rows: "RankingData") -> float:
    value = model.score(rows.X, rows.y, rows.qid)
    print(f"{label:<10} {model.metric}  {value:.4f}", flush=True)
    return value


def print_importances(model: Any, names: list[str]) -> None:
    shares = model.feature_importances_
    top = [at for at in (-shares).argsort(kind="stable")[:_FEATURES_SHOWN] if shares[at] > 0]
    if top:
        print("Most important features: " + ", ".join(f"{names[at]} ({shares[at]:.0%})" for at in top))


@app.command()
def predict(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A name ending .csv gets qid,doc_id,score."),
    ] = None,
    encoding: Encoding = None,
    query_column: QueryColumn = None,
    grade_column: GradeColumn = None,
    ignore: Ignore = None,
) -> None:
    """Print each row's score, one a line, in the file's order."""
    from rankloom.ltr.formats._files import check_output
    from rankloom.ltr.formats._sources import DataReader, Features, load_model

    check_output(output, model, data)
    ranker = load_model(model)
    reader = DataReader(encoding, query_column, grade_column, ignore or ())
    rows = reader.read(data, Features.of_model(ranker), graded=False)
    scores = ranker.predict(rows.X).tolist()
    if output is not None and output.suffix.lower() == ".csv":
        _emit(_csv({"qid": rows.qid, "doc_id": rows.comments, "score": scores}), output)
    else:
        _emit("".join(f"{score!r}\n" for score in scores), output)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="ndcg, dcg, err, mrr, map, precision or recall, with an optional @k. Repeatable.",
        ),
    ] = None,
    gain: Gain = "exponential",
    ties: Annotated[
        str, Option(metavar="RULE", help="For equal scores: average, input, worst or best order.")
    ] = "average",
    empty: Annotated[
        str, Option(metavar="RULE", help="For a query with nothing relevant: zero, one or skip.")
    ] = "zero",
    against: Annotated[
        Path | None, Option(metavar="MODEL", help="A second model to compare with, query by query.")
    ] = None,
    per_query: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV file for each query's values.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    encoding: Encoding = None,
    query_column: QueryColumn = None,
    grade_column: GradeColumn = None,
    ignore: Ignore = None,
) -> None:
    """Measure a model on graded data."""
    from rankloom import metrics
    from rankloom.ltr.formats._files import check_output
    from rankloom.ltr.formats._sources import DataReader, Features, load_model

    check_output(per_query, model, data, against)
    reader = DataReader(encoding, query_column, grade_column, ignore or ())
    names = [name for given in metric or ["ndcg@10,err@10,mrr,map"] for name in given.split(",")]

    def measure(path: Path) -> list[metrics.Evaluation]:
        ranker = load_model(path)
        rows = reader.read(data, Features.of_model(ranker))
        scores = ranker.predict(rows.X)
        return [
            metrics.evaluate(rows.y, scores, rows.qid, name, gain=gain, ties=ties, empty=empty)
            for name in names
        ]

    def against_json(ours: metrics.Evaluation, theirs: metrics.Evaluation) -> dict[str, Any]:
        comparison = metrics.compare(ours.per_query, theirs.per_query)
        fields = "difference", "interval", "p_value", "wins", "ties", "losses"
        return {"mean": theirs.mean} | {name: getattr(comparison, name) for name in fields}

    results = measure(model)
    comparisons = {
        ours.metric: against_json(ours, theirs)
        for ours, theirs in zip(results, measure(against) if against else [], strict=False)
    }
    if per_query is not None:
        values = {r.metric: r.per_query.tolist() for r in results}
        _emit(_csv({"qid": results[0].qids, **values}), per_query)

    n_queries, n_empty = len(results[0].qids), results[0].n_empty
    if as_json:
        rules = {"gain": gain, "ties": ties, "empty": empty}
        report = {"queries": n_queries, "empty_queries": n_empty, "rules": rules}
        print(json.dumps(report | {"metrics": {r.metric: r.mean for r in results}, "against": comparisons}))
        return
    for result in results:
        line = f"{result.metric:<14} {result.mean:.4f}"
        if result.metric in comparisons:
            line += (
                "  against {mean:.4f}: {difference:+.4f}, p = {p_value:.2g}, "
                "{wins} wins, {ties} ties, {losses} losses"
            ).format(**comparisons[result.metric])
        print(line)
    print(
        f"{n_queries:,} queries, {n_empty:,} with nothing relevant "
        f"(empty: {empty}; gain: {gain}; ties: {ties})"
    )


@app.command()
def export(
    model: Model,
    to: Annotated[
        str, Option(metavar="FORMAT", help="ranklib, lightgbm, xgboost, elasticsearch, opensearch or solr.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="By default, standard output.")
    ] = None,
    features: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The target's feature names in order: one a line, or its feature set as JSON.",
        ),
    ] = None,
    name: Annotated[
        str | None, Option(metavar="TEXT", help="The model's name in a search engine; by default the file's.")
    ] = None,
    store: Annotated[
        str | None, Option(metavar="TEXT", help="Solr's feature store, if not the default one.")
    ] = None,
    non_negative: Annotated[
        bool, Option("--non-negative", help="Keep the order, but no score below 0, as Lucene demands.")
    ] = False,
) -> None:
    """Write a model for Elasticsearch, Solr or another program.

    If that format cannot hold the model exactly, it says why.
    """
    from rankloom.ltr.formats import _export
    from rankloom.ltr.formats._files import check_output

    check_output(output, model, features)
    names = None if features is None else _export.read_feature_names(features)
    text = _export.export(
        model, to, features=names, name=name or model.stem, store=store, non_negative=non_negative
    )
    _emit(text, output)
    if output is not None:
        upload = _UPLOADS.get(to.lower())
        stderr.print(f"Wrote {output}{f'. To upload it: {upload}' if upload else ''}", soft_wrap=True)


def _csv(columns: dict[str, Any]) -> str:
    import polars as pl

    from rankloom.tables.spreadsheets import as_csv

    frame = pl.DataFrame({name: list(values) for name, values in columns.items()}).fill_nan(None)
    return b"".join(as_csv([frame], for_programs=True)).decode()


def _emit(text: str, output: Path | None) -> None:
    from rankloom.ltr.formats._files import write_text

    if output is None:
        print(text, end="")
    else:
        write_text(output, text)
