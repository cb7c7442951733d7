"""The models and texts that are timed."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoModelForCausalLM,
    PreTrainedModel,
    PreTrainedTokenizerBase,
    PreTrainedTokenizerFast,
    Qwen2Config,
    set_seed,
)
from trl.chat_template_utils import qwen2_5_chat_template

from examples.word_problems import word_problems
from hab_trainer.method.loading import best_dtype, load_model, load_tokenizer, processes

_SHAPE = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
RANDOM_SHAPES = {
    "random-7b": {**dict(zip(_SHAPE, (152064, 3584, 18944, 28, 28), strict=True)), "num_key_value_heads": 4},
    "random-tiny": {**dict(zip(_SHAPE, (1024, 64, 128, 2, 2), strict=True)), "num_key_value_heads": 1},
}


@dataclass(frozen=True)
class Model:
    """A Hub name, a folder, or one of `RANDOM_SHAPES`, which need no network."""

    name: str
    init_kwargs: dict[str, Any] = field(default_factory=dict)
    vocab_size: int | None = None

    def load(self) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
        set_seed(0)
        if self.name in RANDOM_SHAPES:
            config, device = Qwen2Config(**RANDOM_SHAPES[self.name]), processes().device
            with device:
                model = AutoModelForCausalLM.from_config(config, **{"dtype": best_dtype(device), **self.init_kwargs})
        else:
            model = load_model(self.name, self.init_kwargs)
        if self.vocab_size:
            model.resize_token_embeddings(self.vocab_size, mean_resizing=False)
        # Weights that are mapped from a file are read on first use, which is loading and must not be timed.
        for weights in model.parameters():
            weights.sum()
        return model.eval(), self.tokenizer()

    def tokenizer(self) -> PreTrainedTokenizerBase:
        return _made_up_tokenizer() if self.name in RANDOM_SHAPES else load_tokenizer(self.name)


def _made_up_tokenizer() -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet, marks = pre_tokenizers.ByteLevel.alphabet(), ["<|im_start|>", "<|im_end|>"]
    trainer = trainers.BpeTrainer(vocab_size=1024, special_tokens=marks, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator((text for problem in word_problems(512) for text in problem.values()), trainer)
    ends = {"eos_token": marks[1], "pad_token": marks[1]}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=qwen2_5_chat_template, **ends)


def made_up_traces(model: Model, length: int, count: int) -> list[tuple[str, str]]:
    """Rows of about `length` tokens: solutions in a row, of which only the last keeps its answer."""
    problems, tokenizer = word_problems(512), model.tokenizer()
    steps = tokenizer.encode("\n\n".join(problem["solution"].rpartition("\n\n")[0] for problem in problems))
    replies = [tokenizer.decode(steps[row * 50 :][: length - 100]) + "\n\nThe answer is 7." for row in range(count)]
    return [(problem["question"], reply) for problem, reply in zip(problems, replies, strict=False)]


def qwen_traces(data: Path) -> list[tuple[str, str]]:
    rows = map(json.loads, (data / "traces/gsm8k_qwen25_7b.jsonl").read_bytes().splitlines())
    return [(row["messages"][0]["content"], row["model_output"]) for row in rows]


def r1_traces(data: Path) -> list[tuple[str, str]]:
    rows = json.loads((data / "traces/gsm8k_deepseek_r1.json").read_bytes())
    return [(row["question"], row["deepseek-reasoner (question)"]) for row in rows]
