"""Load RankLib's ten kinds of model, and score rows as RankLib does."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from rankloom._errors import InputError
from rankloom._text_files import opened_text
from rankloom.ltr._forest import LEAF, Forest
from rankloom.ltr._paths import walk
from rankloom.ltr.formats._feed_forward import FeedForward, Layer
from rankloom.ltr.formats._files import excerpt
from rankloom.ltr.formats._letor_scan import MAX_FEATURE_ID
from rankloom.ltr.formats._trees import with_nodes

# By RankLib's `-ranker` number.
KINDS = (
    "MART",
    "RankNet",
    "RankBoost",
    "AdaRank",
    "Coordinate Ascent",
    "LambdaRank",
    "LambdaMART",
    "ListNet",
    "Random Forests",
    "Linear Regression",
)
MAX_CHARACTERS = 1 << 29
MAX_DEPTH = 1000
_MAX_LAYER_SIZE = 100_000
_FLOAT32_MAX = 3.4028235e38
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)


@dataclass(frozen=True, eq=False)
class RankLibModel:
    """`scorer` gives the model's scores, but for the float32 rounding that RankLib applies to trees."""

    kind: str
    scorer: Forest | FeedForward
    bags: tuple[Forest, ...] = ()

    @property
    def n_features(self) -> int:
        """The highest feature id in use. The file does not say how many were trained on."""
        return self.scorer.n_features

    def predict(self, X: np.ndarray) -> np.ndarray:
        if not self.bags:
            return self.scorer.predict(X[:, : self.n_features])
        if X.shape[1] < self.n_features:
            raise InputError(f"The rows have {X.shape[1]} features, but the model uses {self.n_features}.")
        X, total = np.ascontiguousarray(X, np.float32), np.zeros(len(X))
        for bag in self.bags:
            scores = np.empty(len(X), np.float32)  # So the sum is rounded after each tree, as in RankLib.
            walk(X, 0.0, bag.nodes, scores)
            total += scores
        return total / len(self.bags)


class _Malformed(Exception):
    """Raised with a line number and a cause."""


def is_ranklib_model(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"##")


def read_ranklib_model(path: Path) -> RankLibModel:
    with opened_text(path) as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} is over the limit of {MAX_CHARACTERS:,} characters for a RankLib model.")
    return parse_ranklib_model(text, str(path))


def parse_ranklib_model(text: str, source: str) -> RankLibModel:
    header = re.match(r"\s*##(.*)", text)
    name = header[1].strip().lower() if header else ""
    kind = next((kind for kind in KINDS if kind.lower() == name), None)
    if kind is None:
        raise InputError(
            f"{source} is not a RankLib model: its first line must be ## and one of {', '.join(KINDS)}."
        )
    body = re.sub(r"(?m)^[ \t]*##.*", "", text)  # Keeps the line numbers.
    try:
        if kind in ("MART", "LambdaMART", "Random Forests"):
            return _trees(kind, body)
        lines = [(at, line.split()) for at, line in enumerate(body.split("\n"), 1) if line.strip()]
        if not lines:
            raise _Malformed(text.count("\n") + 1, "the file ends before the model starts")
        if kind in ("RankNet", "LambdaRank", "ListNet"):
            return RankLibModel(kind, _network(lines))
        if len(lines) > 1:
            raise _Malformed(lines[1][0], f"a {kind} model has all its weights on one line")
        return RankLibModel(kind, _stumps(*lines[0]) if kind == "RankBoost" else _linear(kind, *lines[0]))
    except _Malformed as fault:
        line, cause = fault.args
        raise InputError(f"{source}, line {line}: {cause}. Copy or save the model again.") from None


def _number(token: str, line: int) -> float:
    if not (_NUMBER.fullmatch(token) and abs(number := float(token)) <= _FLOAT32_MAX):
        raise _Malformed(line, f"{excerpt(token)} is not a number in range")
    return number


def _whole(token: str, line: int, what: str, lowest: int, highest: int) -> int:
    if not (token.isdecimal() and len(token) < 10 and lowest <= int(token) <= highest):
        raise _Malformed(line, f"{excerpt(token)} is not {what} from {lowest} to {highest:,}")
    return int(token)


def _column(token: str, line: int, lowest_id: int = 1) -> int:
    return _whole(token, line, "a feature id", lowest_id, MAX_FEATURE_ID) - 1


def _fields(items: list[str], line: int, form: str) -> list[list[str]]:
    fields = [item.split(":") for item in items]
    for item, parts in zip(items, fields, strict=True):
        if len(parts) != form.count(":") + 1:
            raise _Malformed(line, f"{excerpt(item)} is not of the form {form}")
    return fields


def _linear(kind: str, line: int, items: list[str]) -> FeedForward:
    fields = _fields(items, line, "id:weight")
    # Linear regression gives its intercept the id 0.
    columns = np.array([_column(feature, line, int(kind != "Linear Regression")) for feature, _ in fields])
    weights = np.array([_number(weight, line) for _, weight in fields])
    used = columns >= 0
    return FeedForward.linear(
        int(columns.max(initial=0)) + 1, columns[used], weights[used], weights[~used].sum()
    )


def _stumps(line: int, items: list[str]) -> Forest:
    fields = _fields(items, line, "id:threshold:weight")
    columns = np.array([_column(feature, line) for feature, _, _ in fields])
    exact = np.array([_number(threshold, line) for _, threshold, _ in fields])
    weights = np.array([_number(weight, line) for _, _, weight in fields])
    # The thresholds are doubles. Rounding them down keeps every float32 on its side.
    rounded = exact.astype(np.float32)
    with np.errstate(over="ignore"):
        rounded = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    nodes = np.arange(3 * len(fields))
    return Forest(
        n_features=int(columns.max()) + 1,
        tree_offsets=np.arange(0, len(nodes) + 1, 3),
        feature=np.where(nodes % 3 == 0, np.repeat(columns, 3), LEAF),
        threshold=np.repeat(rounded, 3),
        left=nodes + 1,
        right=nodes + 2,
        value=np.where(nodes % 3 == 2, np.repeat(weights, 3), 0),
    )


def _network(lines: list[tuple[int, list[str]]]) -> FeedForward:
    remaining = iter(lines)

    def next_line() -> tuple[int, list[str]]:
        if (found := next(remaining, None)) is None:
            raise _Malformed(lines[-1][0], "the file ends before the network does")
        return found

    def count(what: str, lowest: int, highest: int) -> int:
        line, tokens = next_line()
        return _whole(" ".join(tokens), line, what, lowest, highest)

    def outgoing(layer: int, unit: int, n_weights: int) -> list[float]:
        line, tokens = next_line()
        if tokens[:2] != [str(layer), str(unit)] or len(tokens) != 2 + n_weights:
            raise _Malformed(line, f"expected `{layer} {unit}` and {n_weights} weights")
        return [_number(token, line) for token in tokens[2:]]

    line, ids = next_line()
    columns = np.array([_column(feature, line) for feature in ids])
    n_hidden = count("a number of hidden layers", 0, MAX_DEPTH)
    sizes = [len(columns), *(count("a layer size", 1, _MAX_LAYER_SIZE) for _ in range(n_hidden)), 1]
    matrices, biases = [], []
    for layer, (n_in, n_out) in enumerate(pairwise(sizes)):
        matrices.append(np.array([outgoing(layer, unit, n_out) for unit in range(n_in)]))
        if layer == 0:  # One more input unit, always 1, holds the biases of every layer.
            biases = np.split(np.array(outgoing(0, n_in, sum(sizes[1:]))), np.cumsum(sizes[1:-1]))
    if extra := next(remaining, None):
        raise _Malformed(extra[0], "there are more lines than the network has units")
    layers = [Layer(weights, bias, "sigmoid") for weights, bias in zip(matrices, biases, strict=True)]
    return FeedForward(int(columns.max()) + 1, columns, layers)


# The grammar is this small, so there is no XML parser to feed entities or a document type to.
_TREE_TOKEN = re.compile(
    r"""\s*(?:
        (?P<leaf><split(?:\s[^<>]*)?>\s*<output>(?P<output>[^<]*)</output>\s*</split>)
      | (?P<split><split(?:\s[^<>]*)?>\s*<feature>(?P<feature>[^<]*)</feature>
            \s*<threshold>(?P<threshold>[^<]*)</threshold>)
      | (?P<end_split></split>)
      | (?P<tree><tree(?P<attributes>\s[^<>]*)>)
      | (?P<end_tree></tree>)
      | (?P<ensemble><ensemble>)
      | (?P<end_ensemble></ensemble>)
      | (?P<other>\S[^\n]{0,60})
    )""",
    re.VERBOSE,
)
_WEIGHT = re.compile(r"""\sweight\s*=\s*["']([^"']*)["']""")


class _TreeParser:
    def __init__(self, body: str) -> None:
        self.body = body.rstrip()
        self.tokens = _TREE_TOKEN.finditer(self.body)
        self.line, self.position = 1, 0

    def take(self, *expected: str) -> re.Match[str]:
        token = next(self.tokens, None)
        start = token.start(token.lastgroup or 0) if token else len(self.body)
        self.line += self.body.count("\n", self.position, start)
        self.position = start
        if token is None:
            raise _Malformed(self.line, "the file ends before the trees do")
        if token.lastgroup not in expected:
            tag = "<" + expected[-1].replace("end_", "/") + ">"
            raise _Malformed(self.line, f"expected a complete {tag}, but found {excerpt(token[0].strip())}")
        return token

    def float32(self, token: str) -> float:
        return float(np.float32(_number(token.strip(), self.line)))

    def ensemble(self) -> Forest:
        self.take("ensemble")
        offsets = [0]
        nodes: list[list[float]] = []
        while (token := self.take("end_ensemble", "tree")).lastgroup == "tree":
            if not (weight := _WEIGHT.search(token["attributes"])):
                raise _Malformed(self.line, "a <tree> has no weight")
            self.tree(self.float32(weight[1]), nodes)
            self.take("end_tree")
            offsets.append(len(nodes))
        if not nodes:
            raise _Malformed(self.line, "an <ensemble> has no trees")
        feature, threshold, right, value = np.array(nodes).T
        if np.maximum.reduceat(np.abs(value), offsets[:-1]).sum() > _FLOAT32_MAX:
            raise _Malformed(self.line, "the trees' outputs add up to more than a float32 holds")
        return Forest(
            n_features=int(feature.max(initial=0)) + 1,
            tree_offsets=offsets,
            feature=feature,
            threshold=threshold,
            left=np.arange(len(nodes)) + 1,
            right=right,
            value=value,
        )

    def tree(self, weight: float, nodes: list[list[float]]) -> None:
        """Append (feature, threshold, right child, value) for each node. A left child follows its parent."""
        path: list[list[float]] = []
        while True:
            token = self.take("leaf", "split")
            if token.lastgroup == "split":
                if len(path) == MAX_DEPTH:
                    raise _Malformed(self.line, f"a tree is deeper than the limit of {MAX_DEPTH:,} splits")
                threshold = self.float32(token["threshold"])
                path.append([_column(token["feature"].strip(), self.line), threshold, LEAF, 0])
                nodes.append(path[-1])
                continue
            nodes.append([LEAF, 0, LEAF, self.float32(token["output"]) * weight])
            while path and path[-1][2] != LEAF:
                self.take("end_split")
                path.pop()
            if not path:
                return
            path[-1][2] = len(nodes)


def _trees(kind: str, body: str) -> RankLibModel:
    parser = _TreeParser(body)
    bags = [parser.ensemble()]
    while parser.position + len("</ensemble>") < len(parser.body):
        if kind != "Random Forests":
            raise _Malformed(parser.line, f"a {kind} model must end after its </ensemble>")
        bags.append(parser.ensemble())
    total = Forest.concatenate(bags)
    return RankLibModel(kind, with_nodes(total, value=total.value / len(bags)), tuple(bags))
