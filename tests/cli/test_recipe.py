import json

import pytest

from hab_trainer import InputError
from hab_trainer.cli.settings import parse_settings

CLEAN = "model: m\ndataset: d.csv\noutput_dir: out\neffort: low\nlr_scheduler_type: cosine\nmethods: [bare, hab]\n"


@pytest.fixture
def read(tmp_path):
    def settings(text):
        (tmp_path / "recipe.yaml").write_bytes(text.encode())
        return parse_settings(["--config", str(tmp_path / "recipe.yaml")], prog="hab run")[0]

    return settings


@pytest.mark.parametrize(
    "typed",
    [
        f"\ufeff```yaml\n{CLEAN}```\n".replace("\n", "\r\n"),
        CLEAN.replace(": ", ":\xa0"),
        CLEAN.replace("low", "Low.").replace("cosine", "Cosine").replace("hab]", "HAB]"),
        CLEAN + "eval_dataset: null\nteacher: ~\ndtype: null\nbaseline: null\nseed:\nreport_to: []\njson: true\n",
    ],
    ids=["fence", "no-break spaces", "letter case", "empty values"],
)
def test_a_recipe_as_people_type_it_reads_as_a_clean_one(read, typed):
    settings = read(typed)
    assert settings == read(CLEAN)
    assert settings.training == {"effort": "low", "lr_scheduler_type": "cosine"}
    assert (settings.run.methods, settings.run.eval_dataset) == (["bare", "hab"], None)


def test_null_switches_off_what_can_be_and_a_value_may_start_with_a_dash(read):
    training = read(CLEAN + "target_retention: ~\nefficiency_bias: -1e-3\nrun_name: -x\n").training
    assert not read(CLEAN.replace("low", "null")).has_dial
    assert read(CLEAN + "save_total_limit: null\n").budget_fields()["save_total_limit"] is None
    assert (training["target_retention"], training["efficiency_bias"], training["run_name"]) == (None, -0.001, "-x")


def test_a_number_inside_a_mapping_is_a_number(read):
    kwargs = read(CLEAN + "lr_scheduler_kwargs: {min_lr: 1e-6, mode: max}\n").training["lr_scheduler_kwargs"]
    assert json.loads(kwargs) == {"min_lr": 1e-6, "mode": "max"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("learning_rat: 1", "there is no setting `learning_rat`. Did you mean `learning_rate`"),
        ("max_train_problems: 1,000", "`max_train_problems`: invalid int value: '1,000'"),
        ("effort: high", "`effort` is set a second time"),
        ("lr-scheduler-type: linear", "`lr-scheduler-type` is set a second time"),
        ("config: other.yaml", "there is no setting `config`"),
        ("seed: [1, 2]", "`seed` takes one value"),
    ],
)
def test_a_fault_in_a_recipe_is_named_with_its_line(read, line, message):
    with pytest.raises(InputError, match=f"recipe.yaml, line 7: {message}"):
        read(f"{CLEAN}{line}\n")
