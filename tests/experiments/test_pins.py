"""A pinned hit stays where it is, and decides nothing."""

from contextlib import closing

from rankloom.experiments.results import measure
from rankloom.search.hits import Hit, Hits
from rankloom.search.request import Request
from rankloom.server.experiment_pages import Shown, explored, trial
from rankloom.stores.folder.journal import JournalFile
from rankloom.stores.journal import Click, Experiment, LoggedSearch


def experiment(method):
    return Experiment(id="e", method=method, share=1, change="", started=0)


def page(letters):
    """A capital is pinned."""
    sources = tuple(("pinned",) if each.isupper() else ("keyword",) for each in letters)
    return Hits(tuple(Hit(each, -at, {}) for at, each in enumerate(letters)), "s", _sources=sources)


def spelt(shown):
    return "".join(hit.id for hit in shown.hits)


def test_exploration_moves_no_pinned_hit():
    assert {spelt(explored(Shown(page("PaQbc")))) for _ in range(100)} == {"PaQbc", "PbQac", "PcQba"}
    assert spelt(explored(Shown(page("PQ")))) == "PQ"


def test_interleaving_keeps_pins_in_place_and_gives_them_to_neither_team():
    variants = {"a": page("aPbcQ"), "b": page("xPyzQ")}
    pages = [
        trial(lambda hits, _: hits, Request(k=5), f"u{n}", experiment("interleave"), variants)
        for n in range(40)
    ]
    assert {spelt(each) for each in pages} == {"aPxbQ", "aPxyQ", "xPabQ", "xPayQ"}
    assert {each.teams[1::3] for each in pages} == {"=="}


def test_events_are_counted_for_their_variant_unless_the_hit_was_pinned(tmp_path):
    events = [("a", "P", "purchase"), ("a", "x", "cart"), ("b", "P", "click"), ("b", "P", "cart")]
    events += [("a", "x", "purchase")]
    with closing(JournalFile(tmp_path)) as journal:
        for number, (team, doc_id, kind) in enumerate(events):
            about = {"experiment_id": "e", "teams": team * 2, f"{team}_milliseconds": 1}
            journal.record_search(
                LoggedSearch(str(number), 0, "q", ["x", "P"], ["keyword", "pinned"], **about)
            )
            journal.record_clicks([Click(str(number), doc_id, 0, kind)])
        result = measure(journal, experiment("split"))
    names = "clicks", "carts", "purchases", "score"
    assert [[result[team][name] for name in names] for team in "ab"] == [[2, 1, 1, 2 / 3], [0, 0, 0, 0]]
