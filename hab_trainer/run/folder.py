"""The output folder of a run: whose it is, and which of its files the run wrote."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock, Timeout

from hab_trainer.errors import InputError
from hab_trainer.storage import RUN_MANIFEST, file_digest, keep_aside, read_json, replacing, write_json

_LOCK = ".hab.lock"


class RunFolder:
    """Work goes on under `work`. Finished files are then published to the places that users know."""

    def __init__(self, root: Path, identities: dict[str, str], names: dict[str, str]) -> None:
        """Refuse a folder that is not this run's. `identities` and `names` both have "model" and "dataset"."""
        self.root, self.work = root, root / "work"
        self._owner = {"identities": identities, "names": names}
        self._lock = FileLock(root / _LOCK, timeout=0)
        if (root / RUN_MANIFEST).is_file():
            manifest = read_json(root / RUN_MANIFEST)
            for part, identity in identities.items():
                if manifest["identities"][part] != identity:
                    before = manifest["names"][part]
                    other = f"{before} before it changed" if before == names[part] else before
                    raise InputError(f"{root} holds a run of another {part} ({other}). Choose another --output_dir.")
        elif root.is_file() or (root.is_dir() and any(not _is_ours(path) for path in root.iterdir())):
            raise InputError(f"{root} is not empty and holds no run. Choose a new or empty --output_dir.")

    def claim(self) -> None:
        """Hold the folder for as long as this object lives."""
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(
                f"Another run is using {self.root}. Wait for it, or choose another --output_dir."
            ) from None
        if not (self.root / RUN_MANIFEST).exists():
            write_json(self.root / RUN_MANIFEST, {**self._owner, "published": {}})

    def release(self) -> None:
        self._lock.release()

    def publish(self, group: str, files: Mapping[str, Path]) -> None:
        """Copy `files` to the names given, in place of the group's earlier files. What the user changed is kept."""
        manifest = read_json(self.root / RUN_MANIFEST)
        earlier = manifest["published"].get(group, {})
        digests = {name: file_digest(source) for name, source in files.items()}
        for name in {**earlier, **digests}:
            target = self.root / name
            present = file_digest(target) if target.exists() else None
            if present == digests.get(name):
                continue
            if present and present != earlier.get(name):
                keep_aside(target)
            if name in files:
                with replacing(target) as scratch:
                    shutil.copyfile(files[name], scratch)
            else:
                target.unlink(missing_ok=True)
        manifest["published"][group] = digests
        write_json(self.root / RUN_MANIFEST, manifest)


def _is_ours(path: Path) -> bool:
    """What a run that was killed at once may have left."""
    return path.name in (_LOCK, f"_{RUN_MANIFEST}.partial")
