"""Generation that survives an interruption."""

import os
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path

from tqdm.auto import tqdm

from hab_trainer.method.generation import Completion, Decoding, LocalSampler, Request
from hab_trainer.storage import fingerprint, read_jsonl, write_jsonl


def complete(
    load_sampler: Callable[[], LocalSampler],
    requests: Sequence[Request],
    decoding: Decoding,
    description: str,
    cache_dir: str | os.PathLike[str] | None = None,
) -> list[list[Completion]]:
    """The completions of each request.

    Each batch is saved in `cache_dir`, which must belong to one model. The sampler loads only if some are missing.
    """
    keys = [fingerprint(request, astuple(decoding)) for request in requests]
    done = _read_cache(Path(cache_dir)) if cache_dir else {}
    missing = {key: request for key, request in zip(keys, requests, strict=True) if key not in done}
    if missing:
        missing_keys = list(missing)
        batches = load_sampler().stream(list(missing.values()), decoding)
        with tqdm(desc=description, total=len(keys), initial=len(keys) - len(missing), unit="prompt") as progress:
            for batch in batches:
                finished = {missing_keys[index]: completions for index, completions in batch.items()}
                if cache_dir:
                    write_jsonl(Path(cache_dir, f"{fingerprint(list(finished))}.jsonl"), finished.items())
                done |= finished
                progress.update(len(finished))
    return [done[key] for key in keys]


def _read_cache(folder: Path) -> dict[str, list[Completion]]:
    return {
        key: [Completion(*fields) for fields in completions]
        for path in sorted(folder.glob("*.jsonl"))
        for key, completions in read_jsonl(path)
    }
