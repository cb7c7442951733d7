import json

import pytest

from examples.word_problems import word_problems
from hab_trainer import HABPipeline, InputError
from tests.stand_ins import AdapterServer, serving

QUESTIONS = [problem["question"] for problem in word_problems(12, seed=5)]


@pytest.fixture
def server(toy_model, hab_folder):
    stand_in = AdapterServer(toy_model, hab_folder)
    with serving(stand_in) as url:
        yield stand_in, f"{url}/v1"


def test_a_server_gives_the_answers_of_the_local_pipeline(server, hab_folder, hab):
    expected = HABPipeline.from_pretrained(hab_folder, dtype="float32")(QUESTIONS, max_new_tokens=40)
    assert len({solution.depth for solution in expected}) > 1
    assert HABPipeline.from_server(hab_folder, server[1])(QUESTIONS, max_new_tokens=40) == expected
    out = hab("generate", "--model", hab_folder, "--server", server[1], "--max_new_tokens", 40, "--json", QUESTIONS[0])[
        1
    ]
    assert json.loads(out)["text"] == expected[0].text


def test_only_the_given_key_is_sent_and_no_error_repeats_it(server, hab_folder, monkeypatch):
    stand_in, url = server
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    HABPipeline.from_server(hab_folder, url).route(QUESTIONS[:1])
    with pytest.raises(InputError, match="no answer from 'missing'") as error:
        HABPipeline.from_server(hab_folder, url, served_router="missing", api_key="made-up-key")("How many?")
    assert "made-up-key" not in str(error.value)
    assert stand_in.keys == {"Bearer no-key", "Bearer made-up-key"}
