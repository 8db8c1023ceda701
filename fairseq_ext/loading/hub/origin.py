"""Where a model's files are, pinned so that they cannot change unnoticed. They are never copied."""

import functools
import json
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import filter_repo_objects
from tqdm import tqdm

from fairseq_ext.compat.hub_timeouts import cap_hub_timeouts
from fairseq_ext.data.digests import file_digest
from fairseq_ext.errors import InputError

SMALL_FILES = ["*.json", "*.txt", "*.model", "*.spm", "*.jinja"]  # no code
COMMIT = re.compile("[0-9a-f]{40}")
OTHER_FORMATS = ["*/*", "consolidated*"]
WEIGHT_FILES = ["*.safetensors", "*_model*.bin"]  # by preference; torch reads the second with weights_only


class Origin(NamedTuple):
    name: str  # on the hub, or an absolute path
    revision: str  # a commit, or a digest of a folder's weights

    @staticmethod
    def pin(name: str, revision: str | None = None) -> "Origin":
        if not os.path.isdir(name):
            is_pinned = revision and COMMIT.fullmatch(revision) and _cached_folder(Origin(name, revision))
            return Origin(name, revision if revision and is_pinned else _download(name, revision, SMALL_FILES).name)
        if revision:
            raise InputError(f"--revision is for models on the hub, and {name} is a folder")
        if not any(Path(name).glob("*config.json")):
            raise InputError(f"the folder {name} is not a transformers model: it has no config.json")
        return Origin(str(Path(name).resolve()), file_digest(_weight_files(Path(name))))

    def files(self) -> Path:
        """A folder with at least the configuration and the tokenizer."""
        return _files(self)

    def weights(self) -> Path:
        """The same folder, with the weights."""
        folder = self.files()
        if os.path.isabs(self.name):
            if file_digest(_weight_files(folder), like=self.revision) != self.revision:
                raise InputError(f"the weights in {folder} have changed since the model was imported")
            return folder
        for pattern in WEIGHT_FILES:
            if _has_whole(folder, pattern) or any(_download(*self, [pattern]).glob(pattern)):
                return folder
        raise InputError(f"{self.name} has no PyTorch weights")


class _Silent(tqdm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "disable": True})


@functools.cache
def _files(origin: Origin) -> Path:
    if os.path.isabs(origin.name):
        if not os.path.isdir(origin.name):
            raise InputError(f"the model was imported from the folder {origin.name}, which is gone")
        return Path(origin.name)
    return _cached_folder(origin) or _download(*origin, SMALL_FILES)


def _cached_folder(origin: Origin) -> Path | None:
    cached = huggingface_hub.try_to_load_from_cache(origin.name, "tokenizer_config.json", revision=origin.revision)
    return Path(cached).parent if isinstance(cached, str) else None


def _has_whole(folder: Path, pattern: str) -> bool:
    """Shards may be missing from an interrupted download."""
    indices = (json.loads(index.read_bytes()) for index in folder.glob(f"{pattern}.index.json"))
    shards = {shard for index in indices for shard in index["weight_map"].values()}
    return any(folder.glob(pattern)) and all((folder / shard).exists() for shard in shards)


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    listing, outage = _ask_hub(name, revision)
    if listing and (cached := _cached_folder(Origin(name, listing.sha))):
        names = (file.rfilename for file in listing.siblings or ())
        wanted = filter_repo_objects(names, allow_patterns=patterns, ignore_patterns=OTHER_FORMATS)
        if all((cached / file).exists() for file in wanted) and cached == _cached_folder(
            Origin(name, revision or "main")
        ):
            return cached
    try:
        folder = huggingface_hub.snapshot_download(
            name,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=OTHER_FORMATS,
            local_files_only=outage is not None,
            tqdm_class=_Silent if patterns is SMALL_FILES else None,
        )
    except (OSError, ValueError, HfHubHTTPError) as error:
        if outage is not None:
            raise _not_cached(name, outage) from error
        raise InputError(f"{name} is not a file or folder, and the hub did not give it: {_reason(error)}") from error
    if outage is not None and patterns is not SMALL_FILES and not _weight_files(Path(str(folder))):
        raise _not_cached(name, outage)
    return Path(str(folder))


def _ask_hub(name: str, revision: str | None) -> tuple[Any, Exception | None]:
    """The model's listing, or why the hub cannot be reached. Behind a silent firewall, a download never ends."""
    cap_hub_timeouts()
    try:
        return huggingface_hub.HfApi().model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT), None
    except (ValueError, HfHubHTTPError):
        return None, None  # the name's fault, which the download reports
    except Exception as error:  # the HTTP library, and so its errors, differ between the client's versions
        return None, error


def _not_cached(name: str, outage: Exception) -> InputError:
    return InputError(
        f"{name} is not a file or folder, the hub's cache lacks all or part of it, "
        f"and the hub cannot be reached: {_reason(outage)}"
    )


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _weight_files(folder: Path) -> list[Path]:
    return sorted(path for pattern in WEIGHT_FILES for path in folder.glob(pattern))
