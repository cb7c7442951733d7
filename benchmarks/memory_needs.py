"""GiB on each GPU for large models, calculated from their shapes. Nothing here is measured. Prints a Markdown table."""

from typing import NamedTuple

LORA_RANK, GPUS = 16, 4
BATCH_TOKENS = 8192
SAMPLED_TOKENS = (128 + 86) * 512  # The rows of a batch and the most that wait, times a usual length with the prompt.
_BF16, _NF4 = 2, 0.5 + 4 / 64  # Bytes a weight. NF4 keeps one fp32 scale for 64 weights.
_TRAINED = 16  # An fp32 weight, its gradient and Adam's two moments.


class Shape(NamedTuple):
    layers: int
    hidden: int
    intermediate: int
    key_value: int  # Key-value heads times their size.
    vocabulary: int


SHAPES = {
    "Qwen2.5-7B": Shape(28, 3584, 18944, 512, 152064),
    "Llama-3.1-8B": Shape(32, 4096, 14336, 1024, 128256),
    "Qwen2.5-14B": Shape(48, 5120, 13824, 1024, 152064),
    "Qwen2.5-32B": Shape(64, 5120, 27648, 1024, 152064),
}


def needs(shape: Shape) -> dict[str, float]:
    layers, hidden, intermediate, key_value, vocabulary = shape
    matrices = [(hidden, hidden)] * 2 + [(hidden, key_value)] * 2 + [(hidden, intermediate)] * 3
    linear, embeddings = layers * sum(rows * columns for rows, columns in matrices), 2 * vocabulary * hidden
    weights = _BF16 * (linear + embeddings)
    adapter = layers * LORA_RANK * sum(map(sum, matrices))
    # Each layer's input, and the values and gradients inside the one layer that is being recomputed.
    activations = _BF16 * BATCH_TOKENS * (layers * hidden + 2 * (8 * hidden + 4 * intermediate))
    return {
        "LoRA": weights + _TRAINED * adapter + activations,
        "QLoRA": _NF4 * linear + _BF16 * embeddings + _TRAINED * adapter + activations,
        f"LoRA, ZeRO-2 on {GPUS}": weights + (_BF16 + _TRAINED / GPUS) * adapter + activations,
        f"LoRA, ZeRO-3 on {GPUS}": (weights + _TRAINED * adapter) / GPUS + _BF16 * embeddings / 2 + activations,
        "sampling": weights + _BF16 * SAMPLED_TOKENS * 2 * layers * key_value,
    }


if __name__ == "__main__":
    table = {name: needs(shape) for name, shape in SHAPES.items()}
    columns = list(next(iter(table.values())))
    print("| model |", " | ".join(columns), "|\n|" + "---|" * (len(columns) + 1))
    for name, row in table.items():
        print(f"| {name} |", " | ".join(f"{size / 2**30:.0f}" for size in row.values()), "|")
