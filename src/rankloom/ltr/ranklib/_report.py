"""What RankLib prints. Scripts search these lines, so they go to stdout as they do there."""

import math
import re
from collections.abc import Sequence

import numpy as np

from rankloom.ltr.formats._ranklib_read import KINDS
from rankloom.ltr.formats._ranklib_write import java_number
from rankloom.ltr.ranklib._flags import COORDINATE_ASCENT, LAMBDARANK, RANDOM_FORESTS, RANKNET, Flags


def rounded(number: float, places: int = 4) -> str:
    """Halves round up, as in Java."""
    scaled = float(number) * 10**places
    return java_number(math.floor(scaled + 0.5) / 10**places if math.isfinite(scaled) else number)


class Progress:
    """The lines that `-silent` turns off."""

    def __init__(self, silent: bool) -> None:
        self.silent = silent
        self.widths: Sequence[int] = ()

    def say(self, *lines: str) -> None:
        if not self.silent:
            print(*lines, sep="\n", flush=True)

    def rule(self) -> None:
        self.say("-" * (sum(self.widths) + 3 * len(self.widths) - 1))

    def start(self, widths: Sequence[int], *headings: str) -> None:
        self.widths = widths
        self.say("Initializing... [Done]")
        self.rule()
        self.say("Training starts...")
        self.rule()
        if headings:
            self.row(*headings)
            self.rule()

    def row(self, *cells: object) -> None:
        texts = (rounded(cell) if isinstance(cell, float) else str(cell) for cell in cells)
        self.say("".join(f"{_cell(text, width)} | " for text, width in zip(texts, self.widths, strict=False)))


def _cell(text: str, width: int) -> str:
    """Pad or cut to `width`. A number loses only decimals, and overflows rather than change its magnitude."""
    if number := re.fullmatch(r"([-+]?\d+(?:\.\d(?=\d*E))?)([.\d]*)(E-?\d+)?", text):
        head, decimals, exponent = number.groups("")
        room = max(0, width - len(head) - len(exponent))
        return f"{head}{decimals[:room].rstrip('.')}{exponent}".ljust(width)
    return text[:width].ljust(width)


def print_settings(flags: Flags) -> None:
    uses_err = any(
        name.upper().startswith("ERR") for name in (flags.metric2t * bool(flags.train), flags.metric2T)
    )
    metric_lines = {
        "Test metric:\t": flags.metric2T,
        "Highest relevance label (to compute ERR): ": uses_err and f"{flags.gmax:g}",
    }
    normalisation = {"Feature normalization: ": flags.norm or "No"}
    general: dict[str, object]
    if flags.train:
        single = flags.kcv <= 0
        uses_tvs = flags.tvs > 0 and not (single and flags.tts > 0)
        general = {
            "Training data:\t": flags.train,
            "Cross validation: ": not single and f"{flags.kcv} folds.",
            "Test data:\t": single and flags.tts <= 0 and flags.test and flags.test[-1],
            "Train-Test split: ": single and max(flags.tts, 0),
            "Validation data:\t": single and not uses_tvs and flags.validate,
            "Train-Validation split: ": uses_tvs and flags.tvs,
            "Feature vector representation: ": "Dense.",
            "Ranking method:\t": KINDS[flags.ranker],
            "Feature description file:\t": flags.feature or "Unspecified. All features will be used.",
            "Train metric:\t": flags.metric2t,
            **metric_lines,
            "TREC-format relevance judgment (only affects MAP and NDCG scores): ": flags.qrel,
            **normalisation,
            "Models directory: ": flags.kcvmd,
            "Models' name: ": flags.kcvmn,
            "Model file: ": flags.save,
        }
    else:
        general = {"Model file:\t": flags.load and flags.load[-1], **normalisation}
        general |= {} if flags.rank else metric_lines
    print("\n[+] General Parameters:")
    print("\n".join(f"{label}{value}" for label, value in general.items() if value))
    if flags.train:
        print(f"\n[+] {KINDS[flags.ranker]}'s Parameters:")
        for label, value in ({} if flags.silent else _ranker_settings(flags)).items():
            print(f"{label}: {java_number(value) if isinstance(value, float) else value}")
        print()


def _ranker_settings(flags: Flags) -> dict[str, object]:
    if flags.ranker == COORDINATE_ASCENT:
        return {
            "No. of random restarts": flags.r,
            "No. of iterations to search in each direction": flags.i,
            "Tolerance": flags.tolerance,
            **({"Regularization": "No"} if flags.reg is None else {"Reg. param": flags.reg}),
        }
    if flags.ranker in (RANKNET, LAMBDARANK):
        return {
            "No. of epochs": flags.epoch,
            "No. of hidden layers": flags.layer,
            "No. of hidden nodes per layer": flags.node,
            "Learning rate": flags.lr,
        }
    if flags.ranker == RANDOM_FORESTS:
        return tree_settings(flags)
    patience = f"{flags.estop} rounds without performance gain on validation data"
    return tree_settings(flags) | {"Stop early": patience, "Min leaf support": flags.mls}


def tree_settings(flags: Flags) -> dict[str, object]:
    """As a model's header lists them."""
    trees = {
        "No. of trees": flags.tree,
        "No. of leaves": flags.leaf,
        "No. of threshold candidates": flags.tc,
        "Learning rate": flags.shrinkage,
    }
    if flags.ranker == RANDOM_FORESTS:
        return {
            "No. of bags": flags.bag,
            "Sub-sampling": flags.srate,
            "Feature-sampling": flags.frate,
            **trees,
        }
    return {**trees, "Stop early": flags.estop}


def print_folds(metric: str, results: np.ndarray, sizes: list[int]) -> None:
    """`results` holds each fold's training and test value."""
    rule = "-" * 34
    print(f"Summary:\n{metric}\t|   Train\t| Test\n{rule}")
    for number, (train, test) in enumerate(results, start=1):
        print(f"Fold {number}\t|   {rounded(train)}\t|  {rounded(test)}\t")
    train, test = results.mean(axis=0)
    print(f"{rule}\nAvg.\t|   {rounded(train)}\t|  {rounded(test)}\t\n{rule}")
    print(f"Total\t|   \t\t|  {rounded(np.average(results[:, 1], weights=sizes))}\t")
