import tracemalloc

from hab_trainer.text.steps import split_words
from hab_trainer.text.working import read_sentences


def test_a_sentence_that_lists_many_numbers_needs_memory_in_proportion():
    text = f"The values are {', '.join(map(str, range(1000, 3000)))}. So 1000 + 1001 = 2001."
    tracemalloc.start()
    listed, restated = read_sentences(text, split_words(text), "Which values?")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (listed.is_working, restated.is_working) == (True, False)
    assert peak < 1000 * len(text)
