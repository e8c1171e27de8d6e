"""What a detector sees of a passage: the reader's pooled states, and its character n-grams."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from trimtab.detection.text.passages import MOST_SEGMENTS, Passages

BUCKETS = 2**18
"""N-grams are hashed into this many features."""
NGRAM_SIZES = range(2, 6)
_CHUNK = 256  # passages
_MULTIPLIER, _SHIFT = np.uint64(0x9E3779B97F4A7C15), np.uint64(64 - 18)


def hashed_ngrams(texts: Sequence[str]) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]:
    """Hash every run of 2 to 5 characters, with a space added around each text.

    Return three arrays with an entry for each n-gram: its text, its bucket, and where its middle is in the
    text. This is scikit-learn's `HashingVectorizer` without its Python loop, and with the places that spans
    need.
    """
    padded = [f" {text} " for text in texts]
    codes = np.frombuffer("".join(padded).encode("utf-32-le"), np.uint32).astype(np.uint64)
    sizes = np.array([len(text) for text in padded])
    owners = np.repeat(np.arange(len(texts), dtype=np.int32), sizes)
    places = (np.arange(len(codes)) - np.repeat(sizes.cumsum() - sizes + 1, sizes)).astype(np.int32)
    hashes, found = codes * _MULTIPLIER, []
    for size in NGRAM_SIZES:
        hashes = (hashes[:-1] ^ (hashes[:-1] >> np.uint64(32)) ^ codes[size - 1 :]) * _MULTIPLIER
        whole = np.flatnonzero(owners[: len(hashes)] == owners[size - 1 :])
        found.append((owners[whole], (hashes[whole] >> _SHIFT).astype(np.int32), places[whole + size // 2]))
    rows, buckets, middles = map(np.concatenate, zip(*found, strict=True))
    return rows, buckets, middles


def ngrams(texts: Sequence[str]) -> csr_array:
    """Count the n-grams that each text has, [S, BUCKETS]."""
    rows, buckets, _ = hashed_ngrams(texts)
    return csr_array((np.ones(len(rows), np.float32), (rows, buckets)), shape=(len(texts), BUCKETS))


def unit_rows(counts: csr_array) -> csr_array:
    """Note only which n-grams each row has, in rows of length 1."""
    found = np.diff(counts.indptr)
    counts.data = np.repeat(np.maximum(found, 1).astype(np.float32) ** -0.5, found)
    return counts


def merged_views(passages: Passages, of_segments: Tensor) -> Iterator[Tensor]:
    """Merge segments' views, [S, V, D], into the passages', in float32 and a few hundred at a time."""
    members, lengths = passages.members
    shares = lengths / passages.lengths[:, None]
    for its, weights in zip(members.split(_CHUNK), shares.split(_CHUNK), strict=True):
        parts = of_segments[its].float()
        means = (weights[:, None] @ parts[:, :, :-1].flatten(2)).unflatten(2, (-1, parts.shape[-1]))[:, 0]
        yield torch.cat([means, parts[:, :, -1:].amax(dim=1)], dim=1)


def merged_ngrams(passages: Passages, of_segments: csr_array) -> Iterator[csr_array]:
    """Merge segments' n-grams, [S, G], into the passages', as `unit_rows` and in the same chunks."""
    for its in passages.members[0].split(_CHUNK):
        columns = its.flatten().int().numpy()
        starts = np.arange(0, len(columns) + 1, MOST_SEGMENTS, dtype=np.int32)
        shape = len(its), of_segments.shape[0]
        yield unit_rows(csr_array((np.ones(len(columns), np.float32), columns, starts), shape) @ of_segments)
