import math
from collections import Counter

import pytest
import torch

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.criterions.extra_terms import self_critical_loss
from fairseq_fsic.criterions.pseudo_features import SourceSettings, build_source
from fairseq_fsic.criterions.term import draw_student
from fairseq_fsic.models.batches import Images, pack
from fairseq_fsic.rerank.ranker import Candidate, Ranker
from fairseq_fsic.rerank.scorers import Consensus, as_tokens
from fairseq_fsic.rerank.writer import Writer
from fairseq_fsic.retrieval import memory
from fairseq_fsic.retrieval.cider import inverse_frequencies, pairwise_cider
from fairseq_fsic.retrieval.embedders import Predictor
from fairseq_fsic.retrieval.space import FeatureSpace, unit
from tests import oracle, tiny


def plain_cider(candidate, reference, corpus):
    def grams(tokens, n):
        words = oracle.unpad(tokens)  # the end counts as a word
        return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))

    def vector(tokens, n):
        seen = Counter(gram for row in corpus for gram in grams(row, n))
        return {g: c * math.log(len(corpus) / max(1, seen[g])) for g, c in grams(tokens, n).items()}

    total = 0
    for n in (1, 2, 3, 4):
        ours, theirs = vector(candidate, n), vector(reference, n)
        dot = sum(min(ours[g], theirs[g]) * theirs[g] for g in ours if g in theirs)
        total += dot and dot / math.hypot(*ours.values()) / math.hypot(*theirs.values())
    gap = len(oracle.unpad(candidate)) - len(oracle.unpad(reference))
    return 10 * total / 4 * math.exp(-(gap**2) / 72)


def test_pairwise_cider_is_cider_d():
    torch.manual_seed(0)
    corpus, candidates = tiny.captions(20, 8, 7), tiny.captions(6, 9, 7).view(2, 3, -1)
    references = corpus[:8].view(2, 4, -1)
    wanted = [
        [[plain_cider(ours, theirs, corpus) for theirs in references[i]] for ours in candidates[i]]
        for i in range(2)
    ]
    found = pairwise_cider(candidates, references, inverse_frequencies(corpus))
    torch.testing.assert_close(found, torch.tensor(wanted))


def test_chunked_retrieval_equals_the_full_matrix(monkeypatch):
    monkeypatch.setattr(memory, "KEYS_AT_ONCE", 7)
    torch.manual_seed(0)
    queries, keys = torch.randn(5, 4), torch.randn(30, 4)
    for count in (3, 10, 50):
        wanted = (queries @ keys.T).argsort(descending=True)[:, :count]
        assert torch.equal(memory.nearest(queries, keys, count), wanted)


def test_the_predictor_is_ridge_regression_and_measures_itself_on_left_out_images():
    torch.manual_seed(0)
    corpus, images, owners = (
        tiny.captions(30, 6, 15),
        unit(torch.randn(4, 10)),
        torch.arange(8) // 2,
    )
    bags = torch.tensor([[float(w > 3 and w in row) for w in range(15)] for row in corpus])
    bags = unit(bags * (31 / bags.sum(0).clamp_min(1)).log().sqrt())
    bags = bags - bags.mean(0)

    def ridge(rows):
        x = bags[:8][rows]
        return torch.linalg.solve(x.T @ x + torch.eye(15), x.T @ images[owners][rows])

    predictor = Predictor(corpus, corpus[:8], owners, images, 15)
    torch.testing.assert_close(predictor(corpus, None), unit(bags @ ridge(owners >= 0)))
    cosines = [unit(bags[i] @ ridge(owners != own)) @ images[own] for i, own in enumerate(owners)]
    assert predictor.pair_cosine == pytest.approx(float(sum(cosines) / 8), abs=1e-5)


@pytest.mark.parametrize("scale", [1, 0.2])
def test_training_and_decoding_have_the_same_share_of_signal(scale):
    torch.manual_seed(0)
    images, space = Images(torch.rand(400, 1, 256)), FeatureSpace(256, True, scale)
    space.fit(images)
    space.signal.fill_(0.6)
    directions = space.directions(images)
    training = space.for_training(images), space.from_directions(directions, 1)
    for features, *_ in (space.for_decoding(images), *training):
        along = (features[:, 0] * directions).sum(1).mean()
        assert along / (16 * scale) == pytest.approx(0.6, abs=0.01)
    assert [float(part.features.std()) for part in training] == pytest.approx([scale] * 2, rel=0.01)


def test_the_signal_is_fitted_from_the_pairs():
    torch.manual_seed(0)
    shared = torch.randn(300, 200)
    image, text = (0.7 * shared + 0.51**0.5 * torch.randn(300, 200) + gap for gap in (1, -1))
    sample = tiny.TrainingSample(
        Images(image[:, None]), tiny.captions(300), text, torch.arange(300), torch.arange(9)
    )
    assert tiny.FittedParts(lambda: sample, "text").signal == pytest.approx(0.7, abs=0.02)


def test_sources_give_the_embedding_and_the_nearest_image():
    torch.manual_seed(0)
    fitted = tiny.fitted()
    _, tokens, text, *_ = fitted.sample
    directions = unit(unit(text) - unit(text).mean(0))
    source = build_source(SourceSettings("text,borrowed", borrow_neighbours=1), fitted)
    found = fitted.space.for_decoding(fitted.sample.images)
    nearest = (directions[15:] @ fitted.directions.T).argmax(1)
    features, mask, _ = source(tokens, text, fitted.space, (2, tiny.FEATURES))
    torch.testing.assert_close(unit(features[:15, 1]), directions[:15])
    torch.testing.assert_close(features[15:], found.features[nearest])
    assert torch.equal(mask[15:], found.mask[nearest]) and mask[:15].sum(1).eq(2).all()


@pytest.mark.parametrize("kind", ["noise", "predicted", "text", "borrowed", "noise,text,borrowed"])
@pytest.mark.parametrize("space", ["raw", "centred"])
def test_any_source_can_be_refined(kind, space):
    from fairseq_fsic.criterions.inner_loop import InversionSettings, refine

    model, fitted = (
        tiny.model(dtype=torch.float32, feature_space=space, ensemble_size=1),
        tiny.fitted(),
    )
    model.fit(fitted)
    tokens, text = fitted.sample.tokens[:6], fitted.sample.text[:6]
    start = build_source(SourceSettings(kind), fitted)(
        tokens, text, model.space, (3, tiny.FEATURES)
    )
    end = refine(model.teachers, start, pack(tokens), InversionSettings(10, inner_lr=0.05))
    captions = list(map(oracle.unpad, tokens))
    losses = [
        oracle.cross_entropy(*model.teachers, oracle.each_image(z), captions) for z in (start, end)
    ]
    assert losses[1] < losses[0]


def test_text_sources_need_text_embeddings():
    sample = tiny.fitted().sample._replace(text=None)
    with pytest.raises(InputError, match="--recipe fast"):
        build_source(SourceSettings("text"), tiny.FittedParts(lambda: sample, "predicted"))


def reward_of(fitted, model, images, tokens):
    corpus = fitted.sample.tokens
    keys = fitted.embedder("text")(corpus, fitted.sample.text)
    weights = torch.tensor([1 / 16, 1 / 17, 1 / 18])
    weights /= weights.sum()
    near = (model.space.directions(images) @ keys.T).topk(3).indices
    return torch.tensor(
        [
            [
                sum(
                    w * plain_cider(one, corpus[r], corpus)
                    for w, r in zip(weights, rows, strict=True)
                )
                for one in candidates
            ]
            for candidates, rows in zip(tokens, near, strict=True)
        ]
    )


def texts(found):
    return [[one.text for one in image] for image in found]


def test_candidates_are_ranked_by_the_weighted_mean_of_any_scorers():
    def lengths(images, found):
        return [[len(one.text) for one in image] for image in found]

    def vowels(images, found):
        return [[one.text.count("a") for one in image] for image in found]

    proposed = [list(map(Candidate, ["aaa", "xy", "wxyzv", "xy"]))]
    (found,) = Ranker(scorers=[(3, lengths), (1, vowels)])(None, proposed, [""])
    assert [(one.text, one.verdict) for one in found] == [("wxyzv", 3.75), ("aaa", 3), ("xy", 1.5)]


def written(model, images, rerank):
    return [fields[""] for fields in Writer(model, rerank=rerank)(images)]


@pytest.mark.parametrize("kind", ["retrieved", "candidates"])
def test_reranking_orders_the_same_beam_by_agreement(kind):
    model = tiny.model(dtype=torch.float32, rerank=kind, rerank_neighbours=3, decode_lenpen=1.0)
    fitted, images = tiny.fitted(), tiny.images(3, torch.float32)
    model.fit(fitted)
    plain, reranked = (written(model, images, rerank) for rerank in (False, True))
    by_score = [sorted(image, key=lambda one: -one.score) for image in reranked]
    assert texts(by_score) == texts(plain) != texts(reranked)
    tokens = as_tokens(reranked, model.vocabulary)
    if kind == "retrieved":
        reward = reward_of(fitted, model, images, tokens)
    else:
        corpus = fitted.sample.tokens
        reward = torch.tensor(
            [
                [sum(plain_cider(a, b, corpus) for b in beam if not a.equal(b)) for a in beam]
                for beam in tokens
            ]
        )
    assert (reward.diff() <= 1e-5).all()


def test_a_second_decoders_captions_have_smaller_votes():
    model = tiny.model(dtype=torch.float32, rerank="candidates")
    fitted, captions = tiny.fitted(), tiny.captions(5, 9, 7)
    model.fit(fitted)
    pairs = [[plain_cider(a, b, fitted.sample.tokens) for b in captions] for a in captions]
    votes = [1, 1, 1, 0.15, 0.15]
    wanted = [sum(votes[j] * pairs[i][j] for j in range(5) if j != i) / 2 for i in range(5)]
    given = [
        Candidate(model.vocabulary.decode(ids), vote=vote)
        for ids, vote in zip(captions, votes, strict=True)
    ]
    found = Consensus(fitted.memory, model.vocabulary)(tiny.images(1, torch.float32), [given])
    assert found[0] == pytest.approx(wanted, abs=1e-4) and min(wanted) > 0


@pytest.mark.parametrize("arch", tiny.ARCHS)
@pytest.mark.parametrize(("beam", "longest"), [(3, 4), (7, 1)])  # only 5 captions have one word
def test_the_self_critical_loss_equals_a_plain_one(arch, beam, longest):
    model = tiny.model(
        arch, dtype=torch.float32, dropout=0.5, rerank_neighbours=3, decode_max_len=longest
    )
    fitted, images, student = tiny.fitted(), tiny.images(3, torch.float32), model.student(1)
    model.fit(fitted)
    loss = self_critical_loss(model, student, images, beam)
    assert student.training

    student.eval()
    total, tokens = 0, 0
    for i, image in enumerate(oracle.each_image(images)):
        captions = [caption for _, caption in oracle.beam_search([student], image, beam, longest)]
        beams = [list(map(torch.tensor, captions))]
        rewards = reward_of(fitted, model, images.select(slice(i, i + 1)), beams)[0]
        for caption, advantage in zip(captions, rewards - rewards.mean(), strict=True):
            total += advantage * oracle.summed_cross_entropy(student, image, caption)
            tokens += len(caption)
    ours, wanted = (
        (value, torch.autograd.grad(value, list(student.parameters())))
        for value in (loss, total / tokens)
    )
    torch.testing.assert_close(ours, wanted)
    assert loss != 0


def test_the_students_search_does_not_cut_its_gradients_under_autocast():
    model, fitted = tiny.model(dtype=torch.float32, rerank_neighbours=3), tiny.fitted()
    model.fit(fitted)
    student, images = model.student(0), tiny.images(3, torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        loss = self_critical_loss(model, student, images, 3)
    loss.backward()
    assert all(p.grad is not None and p.grad.any() for p in student.parameters())


@pytest.mark.parametrize("deal", ["one", "blocks"])
def test_the_retrieved_term_equals_a_plain_one(deal):
    model, fitted = tiny.model(dtype=torch.float32), tiny.fitted()
    batch = tiny.batch(torch.float32)._replace(tokens=None)
    model.fit(fitted)
    weights = {"lambda_pairs": 0, "lambda_images": 0, "lambda_retrieved": 0.4}
    objective = tiny.objective(retrieved_neighbours=1, lambda_ramp_updates=4, deal=deal, **weights)
    loss, _ = objective.forward(model, batch, 0)

    corpus, text = fitted.sample.tokens, fitted.sample.text
    keys, images = unit(unit(text) - unit(text).mean(0)), oracle.each_image(batch.images)
    directions = [unit(unit(image) - model.space.mean).mean(0) for image in images]
    captions = [oracle.unpad(corpus[(keys @ direction).argmax()]) for direction in directions]
    first = draw_student(0, 0, 3)
    if deal == "one":
        wanted = 3 * oracle.cross_entropy(model.student(first), images, captions)
    else:
        students = [model.student((first + m) % 3) for m in range(3)]
        wanted = sum(
            oracle.cross_entropy(s, [i], [c])
            for s, i, c in zip(students, images, captions, strict=True)
        )
    found, plain = (
        (
            value,
            torch.autograd.grad(value, list(model.students.parameters()), materialize_grads=True),
        )
        for value in (loss, 0.4 / 4 * wanted)
    )
    torch.testing.assert_close(found, plain)


def test_distillation_can_take_over_from_the_other_terms():
    model, batch = tiny.model(dtype=torch.float32), tiny.batch(torch.float32)
    phases = {"distill_after_updates": 2, "distill_alone": "on", "lambda_ramp_updates": 0}
    objective = tiny.objective(distillation="self-critical", inner_steps=0, **phases).forward
    model.fit(tiny.fitted())
    assert list(objective(model, batch, 1)[1]) == ["pairs", "captions"]
    assert list(objective(model, batch._replace(images=None), 2)[1]) == ["pairs", "captions"]
    loss, terms = objective(model, batch, 2)
    assert list(terms) == ["images"] and loss == 0.1 * terms["images"]


def test_plain_search_can_have_a_beam_of_its_own():
    model = tiny.model(dtype=torch.float32, rerank="retrieved", decode_beam=4, plain_beam=2)
    model.fit(tiny.fitted())
    images = tiny.images(1, torch.float32)
    assert [len(written(model, images, r)[0]) for r in (True, False)] == [4, 2]


def test_the_output_prior_starts_every_member_at_the_smoothed_frequencies():
    model, fitted = tiny.model(dtype=torch.float32, output_prior="on"), tiny.fitted()
    model.fit(fitted)
    seen = Counter(token for row in fitted.sample.tokens for token in oracle.unpad(row))
    wanted = torch.tensor([seen[token] + 0.5 for token in range(tiny.VOCABULARY)])
    for member in (*model.students, *model.teachers):
        torch.testing.assert_close(member.output.bias.softmax(0), wanted / wanted.sum())
    with pytest.raises(InputError, match="--output-prior"):
        tiny.model("gru", dtype=torch.float32, output_prior="on").fit(fitted)
