"""A tiny chat model that has learnt the examples' word problems by heart, and data to train it further."""

import torch
from datasets import Dataset
from peft import LoraConfig
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from examples.word_problems import word_problems
from hab_trainer import prepare_router_dataset
from hab_trainer.text.depth import DEPTHS, DepthScheme
from hab_trainer.text.prompts import CHAIN_OF_THOUGHT, ROUTING, limit_words

PROBLEMS = word_problems(24)
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def turns(problem):
    return [{"role": "user", "content": problem["question"]}, {"role": "assistant", "content": problem["solution"]}]


def traces(count=16, seed=1):
    chats = map(turns, word_problems(count, seed))
    return Dataset.from_list([{"prompt": chat[:1], "completion": chat[1:]} for chat in chats])


def depths(count=16, seed=1):
    return prepare_router_dataset(word_problems(count, seed), "3,4")


def lora(**changes):
    return LoraConfig(**{"r": 4, "target_modules": "all-linear", "task_type": "CAUSAL_LM", **changes})


def settings(output_dir, **changes):
    """Quiet, in fp32, and quick to move."""
    defaults = {
        "output_dir": str(output_dir),
        "bf16": False,
        "learning_rate": 1e-2,
        "max_steps": 4,
        "per_device_train_batch_size": 4,
        "logging_steps": 1,
        "save_strategy": "no",
        "disable_tqdm": True,
        "activation_checkpointing": False,
    }
    return defaults | changes


def trainable(trainer):
    return {name: weight.detach().clone() for name, weight in trainer.model.named_parameters() if weight.requires_grad}


def build_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    instructions = [limit_words(DepthScheme().instruction(depth), 30) for depth in DEPTHS]
    texts = [text for problem in word_problems(200) for text in problem.values()]
    trainer = trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        [*texts, *instructions, *DEPTHS, ROUTING, CHAIN_OF_THOUGHT, "user", "assistant"], trainer
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", pad_token="<|im_end|>", chat_template=TEMPLATE
    )


def save_random_model(folder, tokenizer, config_class=LlamaConfig, **changes):
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    tokens = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    config = config_class(vocab_size=len(tokenizer), **shape, **heads, **tokens, **changes)
    model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def save_toy_model(folder):
    tokenizer = build_tokenizer()
    model = save_random_model(folder, tokenizer)
    batch = tokenizer.apply_chat_template(list(map(turns, PROBLEMS)), padding=True, return_tensors="pt")
    labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for _ in range(200):
        model(**batch, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
