"""Digests that tell one file's content from another's."""

import functools
import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PREFIX = "sha256:"  # a digest without it is a sampled one
BLOCK_BYTES, READ_BYTES = 1 << 26, 1 << 20
THREADS = 16
SAMPLES, SAMPLE_BYTES = 64, 4096


def file_digest(paths: Iterable[Path], *, like: str = PREFIX) -> str:
    """Hashes every byte, or only samples if `like`, the stored digest to compare with, is a sampled one."""
    if not like.startswith(PREFIX):
        return _sampled_digest(paths)
    stats = ((path.resolve(), path.stat()) for path in paths)
    return _joined(_block_digests(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats)


def bytes_digest(content: bytes) -> str:
    """That of a file with this content."""
    blocks = (content[start : start + BLOCK_BYTES] for start in range(0, len(content) + 1, BLOCK_BYTES))
    return _joined(hashlib.sha256(block).digest() for block in blocks)


def _joined(digests: Iterable[bytes]) -> str:
    return PREFIX + hashlib.sha256(b"".join(digests)).hexdigest()[:16]


@functools.lru_cache(256)
def _block_digests(path: Path, size: int, *times: int) -> bytes:
    """Block by block, so that every core hashes. `times` is in the cache key, so a changed file is hashed again."""

    def block_digest(start: int) -> bytes:
        digest = hashlib.sha256()
        with open(path, "rb", buffering=0) as file:
            file.seek(start)
            while file.tell() < start + BLOCK_BYTES and (piece := file.read(READ_BYTES)):
                digest.update(piece)
        return digest.digest()

    with ThreadPoolExecutor(THREADS) as threads:
        return b"".join(threads.map(block_digest, range(0, size + 1, BLOCK_BYTES)))


def _sampled_digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            for sample in range(SAMPLES):
                file.seek(path.stat().st_size * sample // SAMPLES)
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()[:16]
