"""Results on stdout."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from rich.table import Table

from rankloom._console import Terminal, notice

if TYPE_CHECKING:
    from rankloom.search.hits import Hits
    from rankloom.search.models import Models
    from rankloom.search.request import Request

_SUMMARY_FIELDS = 3


def _console() -> Terminal:
    """A pipe gets whole lines, however long."""
    console = Terminal()
    if not console.is_terminal:
        console.width = 1000
    return console


def say(text: str = "", style: str = "") -> None:
    _console().print(text, style=style, soft_wrap=True)


def plain(value: Any, limit: int) -> str:
    """One short line, without the control characters by which text could drive a terminal."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    text = "".join(filter(str.isprintable, " ".join(text[: 4 * limit].split())))
    return text if len(text) <= limit else text[: limit - 1] + "…"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = (0,)) -> None:
    table = Table(box=None, header_style="dim", pad_edge=False, padding=(0, 1), collapse_padding=True)
    for at, heading in enumerate(headings):
        table.add_column(heading, justify="left" if at in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    _console().print(table)


def print_answer(hits: "Hits", models: "Models", request: "Request", as_json: bool) -> None:
    for message in hits.notices:
        notice(message)
    if as_json:
        print(json.dumps(hits.to_dict(), ensure_ascii=False))
    else:
        print_hits(hits, models, request.offset, every_field=request.fields is not None)


def print_hits(hits: "Hits", models: "Models", offset: int = 0, every_field: bool = False) -> None:
    """Beside each title are a few short fields, or with `every_field` all that the hit has."""
    ours, title = models.settings.our_name, models.schema.title
    for line in hits.plan:
        say(plain(line, 400), "dim")
    if hits.corrected:
        say(f"Showing results for: {plain(hits.corrected, 200)}", "dim")
    if not hits:
        say("No hits.")
    id_width = max((len(plain(hit.id, 200)) for hit in hits), default=0)
    for rank, hit in enumerate(hits, offset + 1):
        fields = dict(hit.fields)
        heading = fields.pop(next((name for name in fields if ours(name) == title), ""), "")
        short = [
            name for name, value in fields.items() if len(str(value)) <= 30 and not isinstance(value, list)
        ]
        names = fields if every_field else short[:_SUMMARY_FIELDS]
        facts = ", ".join(f"{plain(name, 40)}: {plain(fields[name], 80)}" for name in names)
        summary = f"  ({facts})" if facts else ""
        say(f"{rank:>3} {hit.score:8.3f}  {plain(hit.id, 200):<{id_width}}  {plain(heading, 80)}{summary}")
        for name, pieces in (hit.highlights or {}).items():
            marked = "".join(f"[{each['text']}]" if each["match"] else each["text"] for each in pieces)
            say(f"{' ' * 14}{plain(name, 40)}: {plain(marked, 1000)}")
        if hit.explanation is not None:
            for line in _explanation_lines(hit.explanation):
                say(" " * 14 + plain(line, 200), "dim")
    if hits.total is not None:
        say(f"{hits.total:,} in all", "bold")
    for name, facet in hits.facets.items():
        say(f"{plain(name, 40)}: {_facet_line(facet)}")


def _facet_line(facet: dict[str, Any]) -> str:
    if "values" in facet:
        counts = [f"{plain(each['value'], 80)} ({each['count']:,})" for each in facet["values"]]
        return ", ".join(counts + ["…"] * facet["more"]) or "none"
    return "none" if facet["min"] is None else f"{facet['min']} to {facet['max']}"


def _explanation_lines(explanation: dict[str, Any]) -> list[str]:
    sources = ", ".join(f"{source} (rank {rank})" for source, rank in explanation["retrieved_by"].items())
    lines = [f"retrieved by {sources}"]
    lines += explanation.get("rules", ())
    if exact := explanation.get("exact"):
        lines.append(f"the query is its {exact}")
    if matched := explanation["matched"]:
        lines.append("matched " + "; ".join(f"{name}: {' '.join(words)}" for name, words in matched.items()))
    for driver in explanation["drivers"]:
        value = "missing" if driver["value"] is None else f"{driver['value']:.4g}"
        lines.append(f"{driver['adds']:+.3f} from {driver['feature']} = {value}")
    return lines
