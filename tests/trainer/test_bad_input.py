import shutil
from pathlib import Path

import pytest
from datasets import Dataset
from peft import PromptTuningConfig

from hab_trainer import InputError
from tests import toy

NO_MODEL = {"model": "a model that is never loaded"}


def test_empty_datasets_and_missing_columns_are_refused_before_a_model_loads(either_trainer):
    with pytest.raises(InputError, match="train dataset is empty"):
        either_trainer(NO_MODEL | {"train_dataset": Dataset.from_list([])})
    with pytest.raises(InputError, match=r"has the columns 'prompt'\. It needs"):
        either_trainer(NO_MODEL | {"train_dataset": Dataset.from_dict({"prompt": ["a"]})})


@pytest.mark.parametrize(
    "part",
    [
        {"data_collator": lambda rows: rows},
        {"compute_loss_func": lambda *args, **kwargs: 0},
        {"peft_config": PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM")},
    ],
    ids=lambda part: next(iter(part)),
)
def test_parts_that_cannot_go_with_pruning_are_refused_by_name(either_trainer, part):
    with pytest.raises(InputError, match=f"`{next(iter(part))}`"):
        either_trainer(NO_MODEL | part)


@pytest.mark.parametrize(
    "setting", [{"target_retention": 0}, {"pruning_unit": "line"}, {"pair_epsilon": 0}, {"margin": -1}], ids=str
)
def test_impossible_settings_are_named(budget_trainer, setting):
    with pytest.raises(InputError, match=f"`{next(iter(setting))}` must be"):
        budget_trainer(NO_MODEL, **setting)


def test_bad_rows_are_named(router_trainer, budget_trainer):
    with pytest.raises(InputError, match="row 2: \"depth\" is 'deep'"):
        router_trainer(
            NO_MODEL | {"train_dataset": Dataset.from_dict({"prompt": ["a", "b"], "depth": ["Short", "deep"]})}
        )
    with pytest.raises(InputError, match='row 2: "completion" is empty'):
        budget_trainer({"train_dataset": Dataset.from_dict({"prompt": ["a", "b"], "completion": ["1", None]})})
    with pytest.raises(InputError, match="row 1: no assistant's reply"):
        budget_trainer({"train_dataset": Dataset.from_dict({"text": ["Plain prose."]})})


def test_long_rows_are_counted_never_cut_and_stop_training_if_many(budget_trainer, caplog):
    rows = toy.traces(20).to_list()
    rows[4]["completion"][0]["content"] *= 5
    trainer = budget_trainer({"train_dataset": Dataset.from_list(rows)}, max_length=200)
    assert len(trainer.train_dataset) == 19
    assert "row 5: longer than `max_length` (200 tokens)" in caplog.text
    with pytest.raises(InputError, match="raise `max_dropped_share`"):
        budget_trainer(max_length=100)


def test_the_router_must_be_one_and_is_never_overwritten(budget_trainer, toy_model, router_folder):
    with pytest.raises(InputError, match="holds no router"):
        budget_trainer(router=toy_model)
    with pytest.raises(InputError, match="which holds the router"):
        budget_trainer(router=router_folder, output_dir=router_folder)


def test_saving_keeps_the_users_readme_and_copies_only_the_router(budget_trainer, router_folder, tmp_path):
    shutil.copytree(router_folder, tmp_path / "router")
    (tmp_path / "router/train.json").write_text("[]")
    trainer = budget_trainer(router=tmp_path / "router")
    (tmp_path / "hab/README.md").write_text("my notes")
    trainer.save_model()
    trainer.save_model()
    assert [path.read_text() for path in tmp_path.glob("hab/README.md.*")] == ["my notes"]
    assert not (tmp_path / "hab/router/train.json").exists()


def test_an_edited_card_is_kept(either_trainer):
    trainer = either_trainer()
    trainer.save_model()
    card = Path(trainer.args.output_dir, "README.md")
    edited = card.read_text().replace("## Use", "My notes.\n\n## Use")
    card.write_text(edited)
    trainer.save_model()
    trainer.create_model_card()
    assert [path.read_text() for path in card.parent.glob("README.md.*")] == [edited]
