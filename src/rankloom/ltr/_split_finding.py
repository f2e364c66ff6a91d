"""Finding each node's best split in its histogram.

Everything here is in the integer units of the histograms. A side with gradient g and Hessian h takes the
value v = -g / (h + l2), clipped to the node's bounds, and has the loss 2gv + (h + l2)v².
"""

from typing import NamedTuple

import numpy as np

from rankloom._jit import kernel
from rankloom.ltr._binning import MISSING_BIN
from rankloom.ltr._intrinsics import float_bits
from rankloom.metrics._kernels import NO_ALLOCATION

REQUEST = np.dtype(
    [
        ("slot", np.int64),
        ("sibling_slot", np.int64),  # If not -1, `slot` still holds the parent's histogram.
        ("start", np.int64),
        ("stop", np.int64),
        ("total", np.int64),
        ("value", np.float32),
        ("lowest", np.float32),
        ("highest", np.float32),
        ("l2", np.float32),
        ("min_hessian", np.float32),
        ("min_rows", np.int32),
    ]
)
SPLIT = np.dtype(
    [
        ("gain", np.float64),  # 0 if the node cannot be split.
        ("feature", np.int64),
        ("bin", np.int64),  # This bin and those below it go left.
        ("missing_left", np.int64),
        ("left_total", np.int64),
    ]
)
CANDIDATE = np.dtype(
    [
        ("gain", np.float32),
        ("bin", np.int16),
        ("missing_left", np.bool_),
        ("counted", np.bool_),
        ("left_total", np.int64),
    ]
)


class SplitContext(NamedTuple):
    """What finding a split needs that is the same for all nodes of one tree."""

    sums: np.ndarray  # int64 (slots, features, STRIDE)
    features: np.ndarray  # Those that this tree may use.
    n_bins: np.ndarray  # int64 (features,)
    zero_bins: np.ndarray  # int64 (features,), the bin of 0.0.
    usable: np.ndarray  # bool (features, 256), whether this tree may cut after each bin.
    monotone: np.ndarray  # int64 (features,)


def scratch_for(n_features: int) -> tuple[np.ndarray, ...]:
    """The working arrays that end `find_splits`' arguments."""
    return np.empty(n_features, CANDIDATE), *np.empty((2, 256), np.int64), np.empty(256, np.float32)


@kernel(**NO_ALLOCATION)
def find_splits(
    requests: np.ndarray,
    context: SplitContext,
    by_feature: np.ndarray,
    rows: np.ndarray,
    splits: np.ndarray,
    candidates: np.ndarray,
    counts: np.ndarray,
    below: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Fill one SPLIT for each REQUEST.

    Histograms hold no row counts, which would double their size. So the winner's counts are checked on the
    rows, which usually ends after a few dozen; if a side is too small, that feature is searched again.
    """
    for at in range(len(requests)):
        request, split = requests[at], splits[at]
        search_features(request, context, candidates, counts, below, gains)
        while True:
            winner = 0
            for k in range(len(candidates)):
                if candidates[k].gain > candidates[winner].gain:
                    winner = k
            best, feature = candidates[winner], context.features[winner]
            if best.gain == 0 or best.counted:
                break
            node_rows = rows[request.start : request.stop]
            if sides_are_large(
                by_feature[feature], node_rows, best.bin, best.missing_left, request.min_rows, counts
            ):
                break
            best.counted = True
            search_feature(request, context, feature, counts, below, gains, best)
        split.gain, split.feature, split.bin = best.gain, feature, best.bin
        split.missing_left, split.left_total = best.missing_left, best.left_total


@kernel(**NO_ALLOCATION)
def search_features(
    request: np.record,
    context: SplitContext,
    candidates: np.ndarray,
    counts: np.ndarray,
    below: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Fill a CANDIDATE for each feature that the tree may use, without regard to row counts."""
    for k in range(len(candidates)):
        feature = context.features[k]
        if request.sibling_slot >= 0:
            cells, sibling = context.sums[request.slot, feature], context.sums[request.sibling_slot, feature]
            for b in range(context.n_bins[feature]):
                cells[b] -= sibling[b]
            cells[MISSING_BIN] -= sibling[MISSING_BIN]
        candidates[k].counted = False
        search_feature(request, context, feature, counts, below, gains, candidates[k])


@kernel(**NO_ALLOCATION)
def search_feature(
    request: np.record,
    context: SplitContext,
    feature: int,
    counts: np.ndarray,
    below: np.ndarray,
    gains: np.ndarray,
    best: np.record,
) -> None:
    """Write one feature's best cut to `best`. `counts` is only read if `best.counted`."""
    cells, size = context.sums[request.slot, feature], context.n_bins[feature]
    usable, zero_bin, direction = (
        context.usable[feature],
        context.zero_bins[feature],
        context.monotone[feature],
    )
    running = 0
    for b in range(size):
        running += cells[b]
        below[b] = running
    best.gain = 0
    missing = cells[MISSING_BIN]
    for missing_left in range(2 if missing != 0 else 1):
        first, stop = np.int64(0), size
        if best.counted:
            n_left = counts[MISSING_BIN] * missing_left
            for b in range(size):
                n_left += counts[b]
                if missing == 0 and b == zero_bin:
                    n_left += counts[MISSING_BIN]
                first += n_left < request.min_rows
                stop -= request.stop - request.start - n_left < request.min_rows
        extra = missing * missing_left
        peak = _fill_gains(request, below, usable, first, stop, extra, np.float32(direction), gains)
        if peak > float_bits(best.gain):
            cut = _first_with(peak, gains, first, stop)
            best.gain, best.bin, best.left_total = gains[cut], cut, below[cut] + extra
            # With nothing to learn from, NaN goes where 0 does, as in engines that lack NaN.
            best.missing_left = missing_left == 1 if missing != 0 else cut >= zero_bin


@kernel(inline="always")
def _first_with(bits: int, gains: np.ndarray, first: int, stop: int) -> int:
    """Takes a minimum over all bins: that vectorises, so it beats stopping at the first match."""
    found = np.int32(stop)
    for b in range(np.uint64(first), np.uint64(stop)):
        found = min(found, np.int32(b) if float_bits(gains[b]) == bits else np.int32(MISSING_BIN))
    return found  # type: ignore[return-value]


@kernel(**NO_ALLOCATION)
def _fill_gains(
    request: np.record,
    below: np.ndarray,
    usable: np.ndarray,
    first: int,
    stop: int,
    extra: int,
    direction: np.float32,
    gains: np.ndarray,
) -> int:
    """The gain of cutting after each bin, or 0 where that is not allowed. Returns the largest one's bits."""
    total, parent, l2, min_hessian = request.total, request.value, request.l2, request.min_hessian
    lowest, highest = request.lowest, request.highest
    zero, two = np.float32(0), np.float32(2)
    peak = np.int32(0)
    for b in range(np.uint64(first), np.uint64(max(first, stop))):
        left = below[b] + extra
        right = total - left
        left_g, left_h = np.float32(np.int32(left >> 32)), np.float32(np.int32(left))
        right_g, right_h = np.float32(np.int32(right >> 32)), np.float32(np.int32(right))
        left_v = min(max(-left_g / (left_h + l2), lowest), highest)
        right_v = min(max(-right_g / (right_h + l2), lowest), highest)
        # Differences from the parent's value keep small gains accurate in float32.
        gain = (
            (parent - left_v) * (two * left_g + (left_h + l2) * (parent + left_v))
            + (parent - right_v) * (two * right_g + (right_h + l2) * (parent + right_v))
            - l2 * parent * parent
        )
        allowed = (min(left_h, right_h) >= min_hessian) & (direction * (right_v - left_v) >= zero)
        gain = gain if allowed & usable[b] & (gain > zero) else zero
        gains[b] = gain
        peak = max(peak, float_bits(gain))
    return peak  # type: ignore[return-value]


@kernel(**NO_ALLOCATION)
def sides_are_large(
    column: np.ndarray, rows: np.ndarray, last_bin: int, missing_left: bool, min_rows: int, counts: np.ndarray
) -> bool:
    """Whether both sides of a split get `min_rows`. If not, `counts` (256,) holds each bin's rows."""
    for b in range(256):
        counts[b] = 0
    n_left = 0
    for i in range(len(rows)):
        b = column[np.uint32(rows[i])]
        counts[b] += 1
        n_left += (b <= last_bin) | ((b == MISSING_BIN) & missing_left)
        if min(n_left, i + 1 - n_left) >= min_rows:
            return True
    return False
