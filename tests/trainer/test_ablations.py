import pytest
import torch

from hab_trainer.method.trace import Trace


def asked_retentions(trainer):
    pruner, asked = trainer.pruner, []

    class Watched:
        protected = pruner.protected

        def __call__(self, batch, retention, among=None):
            asked.extend(row[mask].detach() for row, mask in zip(retention, batch.mask, strict=True) if not among)
            return pruner(batch, retention, among)

    trainer.pruner = Watched()
    trainer.train()
    return asked


@pytest.mark.parametrize("allocation", ["learned", "uniform"])
def test_uniform_retention_asks_every_step_for_the_same(budget_trainer, allocation):
    spreads = [float(row.max() - row.min()) for row in asked_retentions(budget_trainer(allocation=allocation))]
    assert (max(spreads) == 0) == (allocation == "uniform")


def test_random_scores_replace_fishers_and_follow_the_seed(budget_trainer):
    def scores(**changes):
        trainer = budget_trainer(**changes)
        return trainer.scored([Trace.from_row(trainer.train_dataset[0])])

    fisher, random, again, other = scores(), *(scores(token_scores="random", seed=seed) for seed in (1, 1, 2))
    assert (random.fisher[0] == again.fisher[0]).all()
    assert not (random.fisher[0] == other.fisher[0]).any()
    assert not (random.fisher[0] == fisher.fisher[0]).any()
    torch.testing.assert_close(random.perplexity, fisher.perplexity)


def test_a_fixed_efficiency_weight_is_used_in_every_step(budget_trainer):
    trainer = budget_trainer(fixed_efficiency_weight=0.25)
    trainer.train()
    for entry in trainer.state.log_history[:4]:
        assert entry["efficiency_weight"] == 0.25
        assert entry["pareto_loss"] == pytest.approx(0.75 * entry["quality_loss"] + 0.25 * entry["efficiency_loss"])
