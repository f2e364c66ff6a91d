"""Terms are 64-bit hashes, so a new word needs no rebuild. These functions are part of the stored format."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

from rankloom._jit import kernel, small_kernel

_new_hasher = blake2b(digest_size=8).copy


def hash_text(text: str) -> int:
    """An even, non-zero hash."""
    (hasher := _new_hasher()).update(text.encode("utf-8", "surrogatepass"))
    return (int.from_bytes(hasher.digest(), "little") | 2) & ~1


def hash_texts(texts: Iterable[str]) -> np.ndarray:
    """`hash_text` of each."""
    digests = bytearray()
    for text in texts:
        (hasher := _new_hasher()).update(text.encode("utf-8", "surrogatepass"))
        digests += hasher.digest()
    return (np.frombuffer(digests, "<u8") | np.uint64(2)) & ~np.uint64(1)


@kernel
def combine(first: np.uint64, second: np.uint64) -> np.uint64:
    """The hash of an ordered pair of hashes."""
    mixed = first * np.uint64(0x9E3779B97F4A7C15) + second
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return (mixed ^ (mixed >> np.uint64(29))) | np.uint64(2)


@small_kernel
def salted(terms: np.ndarray, salt: np.uint64) -> np.ndarray:
    """terms (n,) uint64 -> (n,) the same terms in a name space of their own, such as one field's."""
    result = np.empty(len(terms), np.uint64)
    for at in range(len(terms)):
        result[at] = combine(salt, terms[at])
    return result


@small_kernel
def hash_rows(characters: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """characters (n,) uint32, offsets (rows + 1,) -> (rows,) uint64."""
    hashes = np.full(len(offsets) - 1, 2, np.uint64)
    for row in range(len(hashes)):
        for character in characters[offsets[row] : offsets[row + 1]]:
            hashes[row] = combine(hashes[row], np.uint64(character))
    return hashes
