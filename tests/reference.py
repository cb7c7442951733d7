"""Eq. 1-10 of the paper in their plainest form: one example at a time, full logits, Python loops."""

import math
from itertools import combinations

import torch


def cross_entropy(logits, depth, class_weights):
    """Eq. 1, with class weights."""
    return -class_weights[depth] * torch.log(torch.softmax(logits, 0)[depth])


def log_probability(logits, position, token):
    return torch.log_softmax(logits[position], 0)[token]


def perplexity(logits, ids, step):
    """Eq. 2. A step is a list of places in `ids`."""
    return math.exp(-sum(log_probability(logits, place - 1, ids[place]).item() for place in step) / len(step))


def pair_loss(difficulties, perplexities, margin, epsilon):
    """Eq. 3 and 4."""
    pairs = list(combinations(range(len(perplexities)), 2))
    weights = torch.softmax(torch.tensor([1 / (abs(perplexities[j] - perplexities[k]) + epsilon) for j, k in pairs]), 0)
    loss = 0
    for weight, (j, k) in zip(weights, pairs, strict=True):
        hard, easy = (j, k) if perplexities[j] > perplexities[k] else (k, j)
        loss = loss + weight * torch.clamp(margin - (difficulties[hard] - difficulties[easy]), min=0)
    return loss


def allocate(difficulty, w, b):
    """Eq. 5."""
    return torch.sigmoid(w * difficulty + b)


def quality_terms(model, ids, kept, targets):
    """Eq. 6: -log P(token | the kept tokens before it), for each place in `targets`."""
    logits = model(torch.tensor([[ids[place] for place in kept]])).logits[0]
    return {place: -log_probability(logits, sum(other < place for other in kept) - 1, ids[place]) for place in targets}


def efficiency(retentions):
    """Eq. 6."""
    return sum(retentions) / len(retentions)


def slope(quality, tighter_quality, delta):
    """Eq. 7."""
    return (tighter_quality - quality).item() / delta


def efficiency_weight(phi, k, b):
    """Eq. 8."""
    return torch.sigmoid(torch.tensor(-k * phi + b))


def pareto(quality, efficiency, alpha):
    """Eq. 9."""
    return (1 - alpha) * quality + alpha * efficiency


def fisher(model, ids, reply):
    """Eq. 10."""
    embeddings = model.get_input_embeddings()(torch.tensor([ids])).detach().requires_grad_()
    logits = model(inputs_embeds=embeddings).logits[0]
    loss = -sum(log_probability(logits, place - 1, ids[place]) for place in reply)
    return (torch.autograd.grad(loss, embeddings)[0][0] ** 2).sum(1).tolist()


def top_k(steps, scores, retentions):
    """Section 3.3.3: the floor(L * r) places of each step that score highest."""
    return sorted(
        place
        for step, retention in zip(steps, retentions, strict=True)
        for place in sorted(step, key=lambda place: -scores[place])[: math.floor(len(step) * retention)]
    )


def score(model, budgeter, ids, steps, frozen_states):
    """Each step's difficulty, perplexity and retention, and each token's Fisher score."""
    output = model(torch.tensor([ids]), output_hidden_states=True)
    hidden = output.hidden_states[-1][0].detach() if frozen_states else output.hidden_states[-1][0]
    states = [hidden[step].mean(0) for step in steps]
    centred = [state - sum(states) / len(states) for state in states]
    difficulties = [budgeter.head.weight @ (state / state.norm()) for state in centred]
    w, b = budgeter.allocator.log_scale[0].exp(), budgeter.allocator.bias[0]
    retentions = [allocate(difficulty, w, b) for difficulty in difficulties]
    perplexities = [perplexity(output.logits[0], ids, step) for step in steps]
    return difficulties, perplexities, retentions, fisher(model, ids, [place for step in steps for place in step])


def literal_loss(model, budgeter, ids, steps, args):
    """Stage 2 for one example, as printed."""
    difficulties, perplexities, retentions, scores = score(model, budgeter, ids, steps, frozen_states=False)
    prompt, reply = list(range(steps[0][0])), [place for step in steps for place in step]

    def quality(shares):
        return sum(quality_terms(model, ids, prompt + top_k(steps, scores, shares), reply).values())

    loose = quality([r.item() for r in retentions])
    phi = slope(loose, quality([max(r.item() - args.probe_delta, 0) for r in retentions]), args.probe_delta)
    alpha = efficiency_weight(phi, args.slope_sharpness, args.efficiency_bias)
    ranking = pair_loss(difficulties, perplexities, args.margin, args.pair_epsilon)
    return args.ranking_weight * ranking + args.pareto_weight * pareto(loose, efficiency(retentions), alpha)


def default_loss(model, budgeter, ids, steps, args, choose):
    """Stage 2 with the departures of docs/method.md. `choose(scores, retentions, among)` gives the kept places."""
    difficulties, perplexities, retentions, scores = score(model, budgeter, ids, steps, frozen_states=True)
    prompt, length = list(range(steps[0][0])), sum(map(len, steps))
    kept = choose(scores, [r.item() for r in retentions], None)
    tighter = choose(scores, [max(r.item() - args.probe_delta, 0) for r in retentions], kept)
    terms, tighter_terms = (quality_terms(model, ids, prompt + places, places) for places in (kept, tighter))
    quality = sum(terms.values()) / len(kept)

    lost = set(kept) - set(tighter)
    phi, shares = 0, [1 / len(steps)] * len(steps)
    if lost:
        before, after = (sum(losses[place] for place in tighter) / len(tighter) for losses in (terms, tighter_terms))
        phi = slope(before, after, len(lost) / length)
        shares = [
            sum(scores[place] for place in lost & set(step)) / sum(scores[place] for place in lost) for step in steps
        ]
    phi = min(max(phi, 0.1), 2.0)
    quality = quality - phi * sum(share * (r - r.item()) for share, r in zip(shares, retentions, strict=True))
    alpha = efficiency_weight(phi, args.slope_sharpness, args.efficiency_bias)
    ranking = pair_loss(difficulties, perplexities, args.margin, args.pair_epsilon)
    return args.ranking_weight * ranking + args.pareto_weight * pareto(quality, efficiency(retentions), alpha)
