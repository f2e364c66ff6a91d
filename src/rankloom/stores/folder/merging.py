"""Which segments to rewrite as one. Only neighbours merge, so documents keep their order."""

from collections.abc import Sequence

from rankloom.index.segment import Segment

_GROWTH = 4  # Each segment is more than this many times the size of all newer ones together.
_SMALL = 1_000  # A segment this small is always merged: rewriting it is cheaper than searching it apart.
_MAX_DELETED_SHARE = 0.2


def next_merge(segments: Sequence[Segment]) -> slice | None:
    start = None
    newer = 0
    for at in range(len(segments) - 1, 0, -1):
        newer += segments[at].live_count
        if segments[at - 1].live_count <= max(_GROWTH * newer, _SMALL):
            start = at - 1
    if start is not None:
        return slice(start, len(segments))
    for at, segment in enumerate(segments):
        if segment.live_count < (1 - _MAX_DELETED_SHARE) * len(segment):
            return slice(at, at + 1)
    return None
