"""The files of a model on the Hugging Face Hub, or in a local folder of the same layout."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from scone_tf.core.errors import InputError
from scone_tf.system import files
from scone_tf.system.console import log

SCHEME = "hf://"
LIBRARY = "scone_tf"  # The `library_name` of a model that was shared from here.
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
_SHARDS = f"{WEIGHTS}.index.json"
# The presets' tables were trained on the features of these commits.
_PINNED = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
}


def damaged(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path} is damaged ({error}). Delete {path.resolve()} and download it again."
    )


class Repository:
    """A local folder."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.name = Path(location).resolve().name

    def file(self, name: str) -> Path:
        path = Path(self.location) / name
        if not path.is_file():
            raise self._lacks(name)
        return path

    def json(self, name: str) -> dict[str, Any]:
        return files.read_json(self.file(name))

    def weights(self, prefix: str = "", but: str | None = None) -> dict[str, np.ndarray]:
        """The tensors whose names have a prefix, without it, as float32."""
        with self._tensors() as file:
            names = [name for name in file.keys() if name.startswith(prefix) and name != but]  # noqa: SIM118
            return {
                name.removeprefix(prefix): file.get_tensor(name).astype(np.float32, copy=False)
                for name in names
            }

    def rows(self, name: str, numbers: np.ndarray) -> np.ndarray:
        """float32 [..., width]: the rows `numbers` [...] of a table, which is not read whole."""
        distinct, places = np.unique(numbers, return_inverse=True)
        with self._tensors() as file:
            table = file.get_slice(name)
            rows = np.concatenate([table[number : number + 1] for number in distinct.tolist()])
        return rows.astype(np.float32)[places]

    @contextlib.contextmanager
    def _tensors(self) -> Iterator[Any]:
        path = self.file(WEIGHTS)
        try:
            with safetensors.safe_open(path, "numpy") as file:
                yield file
        except (safetensors.SafetensorError, TypeError) as error:
            raise damaged(path, error) from None

    def _lacks(self, name: str) -> InputError:
        if name != WEIGHTS:
            return InputError(f"{self.location} has no {name}. Use a model that has one.")
        if self._has(_SHARDS):
            return InputError(
                f"The weights of {self.location} are split over several files. Join them into one "
                "with transformers' `save_pretrained(folder, max_shard_size='100GB')`, and give "
                "that folder."
            )
        return InputError(
            f"{self.location} has no {name}. Use a model that has one. Pickled weights can run "
            "code, so convert them first."
        )

    def _has(self, name: str) -> bool:
        try:
            self.file(name)
        except InputError:
            return False
        return True


class _Remote(Repository):
    """hf://owner/model, or hf://owner/model@revision. A file is downloaded only once."""

    def __init__(self, address: str) -> None:
        self.location = self.name = address
        match = re.fullmatch(r"([\w.-]+/[\w.-]+)(?:@([\w./-]+))?/?", address.removeprefix(SCHEME))
        if not match:
            raise InputError(
                f"{address} is not a model's address. Write it as {SCHEME}facebook/dinov2-small."
            )
        self._repository = match[1]
        self._revision = match[2] or _PINNED.get(match[1])

    def file(self, name: str) -> Path:
        import huggingface_hub  # Slow to import, and our own models do not need it.
        from huggingface_hub import errors

        try:
            # Asking the hub first would slow every start, and let the weights change unseen. And
            # `hf_hub_download` sends telemetry even when it is told to stay local.
            found = huggingface_hub.try_to_load_from_cache(
                self._repository, name, revision=self._revision
            )
            if not isinstance(found, str):
                if name == WEIGHTS:
                    size = huggingface_hub.hf_hub_download(
                        self._repository, name, revision=self._revision, dry_run=True
                    ).file_size
                    log.info(
                        "Downloading %s (%s MB). Later runs will use this copy.",
                        self.name, f"{(size or 0) / 1e6:,.0f}",
                    )  # fmt: skip
                found = huggingface_hub.hf_hub_download(
                    self._repository, name, revision=self._revision
                )
        except errors.RemoteEntryNotFoundError:
            raise self._lacks(name) from None
        except errors.GatedRepoError:
            raise InputError(
                f"{self.name} is gated. Accept its terms on the hub, and set $HF_TOKEN."
            ) from None
        except (
            errors.RepositoryNotFoundError,
            errors.RevisionNotFoundError,
            errors.HFValidationError,
        ):
            raise InputError(
                f"The hub has no {self.name}. Check the spelling; for a private model, set "
                "$HF_TOKEN."
            ) from None
        except (OSError, errors.HTTPError, errors.XetDownloadError) as error:
            if getattr(error, "errno", None):  # Of the cache's disk, and not of the connection.
                raise
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise InputError(
                f"Cannot download {name} of {self.name} ({cause}). Check the name and the "
                "connection. Without one, copy the model's files into a folder and give its path."
            ) from None
        path = Path(found)
        self._revision = path.parent.name  # The commit, so that all files belong together.
        return path


def find(reference: str) -> Repository | None:
    """The repository that an address, a folder or a folder's weights file stands for."""
    if reference.startswith(SCHEME):
        return _Remote(reference)
    path = Path(reference).expanduser()
    folder = path.parent if path.name == WEIGHTS else path
    # A model of ours may lie beside some other program's config.json.
    settings = files.read_json(folder / CONFIG) if (folder / CONFIG).is_file() else {}
    if "architecture" in settings or "model_type" in settings:
        return Repository(str(folder))
    if not path.exists() and re.fullmatch(r"(timm|facebook|google)/[\w.-]+", reference):
        raise InputError(f"{reference} does not exist. For the hub's, write {SCHEME}{reference}.")
    return None
