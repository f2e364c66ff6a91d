"""RankLib's flags on our own rankers: boosted trees, bags of them, and networks of logistic units."""

from collections.abc import Callable

import numpy as np

from rankloom.ltr._boosting import MART, LambdaMART
from rankloom.ltr._forest import Forest
from rankloom.ltr._inputs import Dataset, Matrix
from rankloom.ltr._lambdas import Lambdas
from rankloom.ltr._neural import LambdaRank, RankNet
from rankloom.ltr._ranker import Job, Ranker
from rankloom.ltr._threads import Threads, count_threads
from rankloom.ltr._training_log import TrainingLog
from rankloom.ltr.formats._feed_forward import FeedForward
from rankloom.ltr.formats._ranklib_read import MAX_DEPTH
from rankloom.ltr.formats._trees import on_columns
from rankloom.ltr.ranklib._flags import Flags
from rankloom.ltr.ranklib._lists import RankLists
from rankloom.ltr.ranklib._measure import Measure
from rankloom.ltr.ranklib._report import Progress

_MOST_BINS = 255
_UNLIMITED_LEAVES = 4096
# `-lr` is sized for a gradient summed over a query's pairs. Adam's step does not grow with the gradient.
_STEP_PER_RATE, _LARGEST_STEP = 50, 0.1


def boost_trees(
    train: RankLists, valid: RankLists | None, goal: Measure, flags: Flags, progress: Progress
) -> Forest:
    ranker = _tree_ranker(flags)
    progress.start((7, 9, 9), "#iter", f"{goal}-T", f"{goal}-V")
    _fit(ranker, train, valid, goal, flags, lambda number, values: progress.row(number, *values))
    return ranker._forest


def bag_trees(train: RankLists, goal: Measure, flags: Flags, progress: Progress) -> list[Forest]:
    """Each bag sees queries drawn with replacement, and a share of the features."""
    ranker, random = _tree_ranker(flags), np.random.default_rng(flags.seed)
    n_features = train.data.X.shape[1]
    instructive = np.arange(len(train))
    if flags.uses_lambdas:
        lambdas = Lambdas(goal.objective, train.data.y, train.offsets, np.ones(len(train)))
        instructive = np.flatnonzero(lambdas.query_weights)
    progress.start((9, 9, 11), "bag", f"{goal}-B", f"{goal}-OOB")
    bags = []
    for number in range(1, flags.bag + 1):
        drawn = random.integers(len(train), size=max(1, int(flags.srate * len(train))))
        if not np.isin(drawn, instructive).any():
            drawn[0] = random.choice(instructive)
        columns = np.sort(random.choice(n_features, max(1, int(flags.frate * n_features)), replace=False))
        sample = train.with_columns(columns, missing_zero=False).take(drawn)
        progress.row(f"b[{number}]", _fit(ranker, sample, None, goal, flags))
        bags.append(on_columns(ranker._forest, columns, n_features))
    return bags


def train_network(
    train: RankLists, valid: RankLists | None, goal: Measure, flags: Flags, progress: Progress
) -> FeedForward:
    ranker = (LambdaRank if flags.uses_lambdas else RankNet)(
        hidden_layers=(flags.node,) * flags.layer,
        activation="sigmoid",
        n_epochs=flags.epoch,
        learning_rate=min(_STEP_PER_RATE * flags.lr, _LARGEST_STEP),
        early_stopping_rounds=flags.epoch,  # Runs every epoch and keeps the best.
        random_state=flags.seed,
    )
    progress.start((7, 14, 9, 9), "#epoch", "% mis-ordered", f"{goal}-T", f"{goal}-V")
    _fit(ranker, train, valid, goal, flags, lambda number, values: progress.row(number, "", *values))
    network = FeedForward.of_network(ranker._network)
    scores = network.predict(train.data.X)
    return network.with_logistic_output(scores.min(), scores.max())


def _tree_ranker(flags: Flags) -> MART | LambdaMART:
    return (LambdaMART if flags.uses_lambdas else MART)(
        n_estimators=flags.tree,
        max_leaves=_UNLIMITED_LEAVES if flags.leaf == -1 else flags.leaf,
        max_depth=MAX_DEPTH,
        learning_rate=flags.shrinkage,
        min_samples_leaf=flags.mls,
        max_bins=_MOST_BINS if flags.tc == -1 else min(flags.tc, _MOST_BINS),
        subsample=1.0,
        colsample=1.0,
        l2=0.0,
        early_stopping_rounds=flags.estop + 1,
        random_state=flags.seed,
    )


def _fit(
    ranker: Ranker,
    train: RankLists,
    valid: RankLists | None,
    goal: Measure,
    flags: Flags,
    show_round: Callable[[int, list[float]], None] | None = None,
) -> float:
    """As `ranker.fit`, but RankLib's rules measure each round and choose the best. Gives the last value."""
    parts = {"train": train, "valid": valid} if valid else {"train": train}
    meters = {name: goal.on(part) for name, part in parts.items()}

    def show(number: int) -> None:
        if show_round:
            show_round(number, [values[-1] for values in log.history.values()])

    log = TrainingLog(show)
    datasets = {
        name: Dataset.read(Matrix(each.data.X), each.data.y, each.list_of_row) for name, each in parts.items()
    }
    with Threads(count_threads(flags.thread)) as threads:
        ranker._train(Job(goal.objective, datasets, meters, None, threads), log)
    return log.history["train"][-1]
