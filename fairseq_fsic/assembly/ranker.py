"""Which proposers and scorers a model's settings ask for."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.common.form import GREEDY_KINDS
from fairseq_fsic.common.symbols import PAD, UNK
from fairseq_fsic.common.vocabulary import Vocabulary
from fairseq_fsic.common.words import words
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.search import Search
from fairseq_fsic.ranking.cider import Consensus, Retrieved
from fairseq_fsic.ranking.grounded import Grounded
from fairseq_fsic.ranking.lookup import LookedUp
from fairseq_fsic.ranking.ranker import Proposer, Ranker, Scorer
from fairseq_fsic.ranking.rules import Rules
from fairseq_fsic.ranking.searched import Searched
from fairseq_fsic.ranking.second import SecondOpinion
from fairseq_fsic.ranking.words import ExpectedWords, RetrievedWords


def ranker_of(
    model: CaptionModel,
    search: Search | None = None,
    members: Iterable[Decoder] | None = None,
    rerank: bool = True,
    rules: Rules | None = None,
) -> Ranker:
    settings, vocabulary, form = model.settings, model.vocabulary, model.form
    rules = rules or Rules(form)
    search = _within(rules, search or model.default_search(rerank), vocabulary)
    proposers: list[Proposer] = [
        LookedUp(model.training_memory(), model.space, vocabulary, search.beam)
        if model.traits.copies_captions
        else Searched(partial(model.propose, options=search, members=members), vocabulary)
    ]
    # Whoever samples without a seed wants the samples as they were drawn.
    if not (model.reranks and rerank) or (search.sampling and search.seed is None):
        return Ranker(proposers, rules=rules)
    if search.sampling and form.kind in GREEDY_KINDS:
        own = [(1.0, scorer) for scorer in model.scorers]
        return Ranker(proposers, own, rules, shortens=form.kind != "json")
    if model.second is not None:
        second = model.second.model
        assert isinstance(second, CaptionModel)
        proposers.append(SecondOpinion(ranker_of(second)))
    captions = model.pooled or model.training_memory()
    near = (captions, vocabulary, model.space, settings.rerank_neighbours)
    retrieves = settings.rerank == "retrieved"
    check = Grounded(model.word_vectors, model.space) if settings.rerank_check else None
    if not form.is_even:
        retrieved = RetrievedWords(*near) if retrieves else None
        expected = ExpectedWords(form, retrieved, check, settings.rerank_check)
        each: list[Scorer] = [expected, *model.scorers]
        return Ranker(proposers, [(1, one) for one in each], rules)
    scorers: list[tuple[float, Scorer]] = [(1, Retrieved(*near))] if retrieves else []
    if weight := settings.rerank_consensus if scorers else 1:
        scorers.append((weight, Consensus(captions, vocabulary)))
    if check:
        others = sum(weight for weight, _ in scorers)
        # Pooled counts give smaller merits, which the check would drown.
        others *= 0.5 if retrieves and model.pooled else 1
        scorers.append((settings.rerank_check * others, check))
    ours = sum(weight for weight, _ in scorers)
    return Ranker(proposers, [*scorers, *((ours, one) for one in model.scorers)], rules)


def _within(rules: Rules, search: Search, vocabulary: Vocabulary) -> Search:
    """Rules that the search keeps itself, so that few captions need mending."""

    def inside(text: str) -> tuple[int, ...]:
        """Its tokens where it does not begin the caption."""
        before, whole = vocabulary.encode_all(["a", f"a{' ' * (text[0] not in ', ')}{text}"])
        return tuple(whole[len(before) :])

    prefix = tuple(vocabulary.encode(rules.opening)) if rules.opening else ()
    closing = rules.form.last_opening
    spellings = {form(word) for word in rules.avoid for form in (str, str.lower, str.capitalize)}
    avoided = {ids for word in spellings for ids in (inside(word), tuple(vocabulary.encode(word)))}
    return replace(
        search,
        max_len=search.max_len + len(prefix) * bool(rules.starts_with),
        prefix=prefix if UNK not in prefix else (),
        joining=vocabulary.joining if prefix and len(words(f"{rules.opening[-1]}a")[0]) > 1 else (),
        required=inside(closing) if closing else (),
        required_after=inside(rules.form.ending)[-4:] if closing and rules.form.ending else (),
        stop=PAD if vocabulary.kind == "words" else vocabulary.encode("a.")[-1],
        required_by=0 if vocabulary.kind == "words" else rules.form.before_last,
        required_later=inside(later) if (later := rules.form.last_phrase_text) else (),
        avoided=tuple(sorted(ids for ids in avoided if ids and UNK not in ids)),
    )
