"""make_shop.py's shop on OpenSearch, with rankloom behind it. ES_URL names the OpenSearch."""

import argparse
import json
import math
import os
import random
import uuid
from functools import cache
from statistics import mean
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from make_shop import catalogue, needs
from simulation import PAGE, Need, visit

INDEX = "rankloom-guide"


def post(url: str, body: Any) -> Any:
    text = body if isinstance(body, str) else json.dumps(body)
    try:
        with urlopen(Request(url, text.encode(), {"Content-Type": "application/json"}), timeout=60) as answer:
            return json.load(answer)
    except HTTPError as error:
        raise SystemExit(f"{url} refused with {error.code}: {error.read().decode()}") from None
    except OSError as error:
        raise SystemExit(f"{url} does not answer ({error}).") from None


def load() -> None:
    lines = [line for each in catalogue() for line in ({"index": {"_id": each.id}}, each._asdict())]
    body = "".join(f"{json.dumps(line)}\n" for line in lines)
    if post(f"{os.environ['ES_URL']}/{INDEX}/_bulk?refresh=true", body)["errors"]:
        raise SystemExit("OpenSearch refused some products.")
    print(f"Indexed {len(catalogue())} products.")


@cache
def found_by_opensearch(text: str) -> list[dict[str, Any]]:
    query = {"multi_match": {"query": text, "fields": ["title^2", "description"], "fuzziness": "AUTO"}}
    body = {"query": query, "size": 100, "_source": False}
    return post(f"{os.environ['ES_URL']}/{INDEX}/_search", body)["hits"]["hits"]


def ranked(server: str, text: str, **more: Any) -> tuple[str, list[str]]:
    """The search's id, and the ids to show."""
    body = {"query": text, "hits": found_by_opensearch(text), "k": PAGE, "fields": [], **more}
    answer = post(f"{server}/rank", body)
    return answer["search_id"], [hit["id"] for hit in answer["hits"]]


def shop(server: str, need: Need, chance: random.Random) -> int:
    """One shopper's session. Returns the number of clicks."""
    session, search_id, clicks = uuid.uuid4().hex, "", 0

    def search(text: str) -> list[str]:
        nonlocal search_id
        search_id, ids = ranked(server, text, session_id=session)
        return ids

    for _, _, clicked in visit(need, search, chance):
        kinds = {
            each: "purchase" if chance.random() < need.appeal.get(each, 0) / 4 else "click"
            for each in clicked
        }
        events = [{"search_id": search_id, "doc_id": each, "kind": kind} for each, kind in kinds.items()]
        clicks += post(f"{server}/events", events)["recorded"] if events else 0
    return clicks


def ndcg(ids: list[str], need: Need) -> float:
    """Of one page, against what the shopper truly likes."""

    def gain(appeals: list[float]) -> float:
        return sum(each / math.log2(position + 1) for position, each in enumerate(appeals[:PAGE], 1))

    return gain([need.appeal.get(each, 0) for each in ids]) / gain(sorted(need.appeal.values(), reverse=True))


def measure(server: str, wanted: list[Need]) -> None:
    """On each shopper's first query."""
    found = [([hit["_id"] for hit in found_by_opensearch(each.queries[0])], each) for each in wanted]
    before = mean(ndcg(ids, each) for ids, each in found)
    best = mean(ndcg(sorted(ids, key=lambda one: -each.appeal.get(one, 0)), each) for ids, each in found)
    after = mean(ndcg(ranked(server, each.queries[0], log=False)[1], each) for each in wanted)
    print(f"nDCG@{PAGE} of OpenSearch's order: {before:.3f}\nnDCG@{PAGE} with rankloom: {after:.3f}")
    print(f"nDCG@{PAGE} of the best order of OpenSearch's hits: {best:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["load", "shop", "measure"])
    parser.add_argument("address", nargs="?", help="where `rankloom serve` listens, such as 127.0.0.1:8000")
    parser.add_argument("--shoppers", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if "ES_URL" not in os.environ:
        parser.error("set ES_URL to the address of an OpenSearch")
    if arguments.step == "load":
        return load()
    if not arguments.address:
        parser.error("give the address of `rankloom serve`")
    server, chance = (
        "http://" + arguments.address.removeprefix("http://").rstrip("/"),
        random.Random(arguments.seed),
    )
    wanted = needs(arguments.shoppers, chance)
    if arguments.step == "measure":
        return measure(server, wanted)
    print(f"{len(wanted):,} shoppers made {sum(shop(server, each, chance) for each in wanted):,} clicks.")


if __name__ == "__main__":
    main()
