"""Generation that is shared among the launched processes and survives an interruption."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from pathlib import Path

from accelerate.utils import gather_object
from tqdm.auto import tqdm

from hab_trainer.method.generation import Completion, Decoding, Request, Sampler
from hab_trainer.method.loading import processes
from hab_trainer.storage import fingerprint, read_jsonl, write_jsonl


def complete(
    load_sampler: Callable[[], Sampler],
    requests: Sequence[Request],
    decoding: Decoding,
    description: str,
    cache_dir: str | os.PathLike[str] | None = None,
) -> list[list[Completion]]:
    """The completions of each request. Equal requests share theirs. Every process must make the same call.

    Each batch is saved in `cache_dir`, which must belong to one model. The sampler loads only if some are missing.
    """
    state = processes()
    keys = [_key(request, decoding) for request in requests]
    done = _read_cache(Path(cache_dir)) if cache_dir else {}
    # All must agree on what is missing before any of them adds to the cache.
    state.wait_for_everyone()
    missing = {key: request for key, request in zip(keys, requests, strict=True) if key not in done}
    if missing:
        missing_keys = list(missing)
        share = slice(state.process_index, None, state.num_processes)
        batches = _timed(load_sampler().stream(list(missing.values()), decoding, share))
        ours: dict[str, list[Completion]] = {}
        cached = len(keys) - len(missing)
        with tqdm(desc=description, total=len(keys), initial=cached, disable=not state.is_main_process) as progress:
            for batch in batches:
                finished = {missing_keys[index]: completions for index, completions in batch.items()}
                # What a server left empty is asked again next time.
                whole = {key: own for key, own in finished.items() if all(sample.num_tokens for sample in own)}
                if cache_dir and whole:
                    write_jsonl(Path(cache_dir, f"{fingerprint(list(whole))}.jsonl"), whole.items())
                ours |= finished
                progress.update(min(len(finished) * state.num_processes, len(keys) - progress.n))
        done.update(gather_object(list(ours.items())))
    return [done[key] for key in keys]


def _timed(batches: Iterator[dict[int, list[Completion]]]) -> Iterator[dict[int, list[Completion]]]:
    start = time.perf_counter()
    for batch in batches:
        tokens = sum(sample.num_tokens for own in batch.values() for sample in own)
        rate = (time.perf_counter() - start) / max(tokens, 1)
        yield {index: [one._replace(seconds=rate * one.num_tokens) for one in own] for index, own in batch.items()}
        start = time.perf_counter()


def _key(request: Request, decoding: Decoding) -> str:
    return fingerprint([part for part in request if part is not None], astuple(decoding))


def _read_cache(folder: Path) -> dict[str, list[Completion]]:
    return {
        key: [Completion(*fields) for fields in completions]
        for path in sorted(folder.glob("*.jsonl"))
        for key, completions in read_jsonl(path)
    }
