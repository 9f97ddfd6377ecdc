"""Which proposers and scorers a model's settings ask for. A new one of either is a line here."""

from collections.abc import Iterable
from functools import partial

from fairseq_fsic.assembly.model import CaptionModel
from fairseq_fsic.core.decoder import Decoder
from fairseq_fsic.core.search import Search
from fairseq_fsic.ranking.cider import Consensus, Retrieved
from fairseq_fsic.ranking.lookup import LookedUp
from fairseq_fsic.ranking.ranker import Proposer, Ranker, Scorer
from fairseq_fsic.ranking.searched import Searched
from fairseq_fsic.ranking.second import SecondOpinion


def ranker_of(
    model: CaptionModel,
    search: Search | None = None,
    members: Iterable[Decoder] | None = None,
    rerank: bool = True,
) -> Ranker:
    search, settings, vocabulary = (
        search or model.default_search(rerank),
        model.settings,
        model.vocabulary,
    )
    proposers: list[Proposer] = [
        LookedUp(model.training_memory(), model.space, vocabulary, search.beam)
        if model.traits.copies_captions
        else Searched(partial(model.propose, options=search, members=members), vocabulary)
    ]
    # Whoever samples without a seed wants the samples as they were drawn.
    if not (model.reranks and rerank) or (search.sampling and search.seed is None):
        return Ranker(proposers)
    if model.second is not None:
        second = model.second.model
        assert isinstance(second, CaptionModel)
        proposers.append(SecondOpinion(ranker_of(second)))
    captions = model.pooled or model.training_memory()
    scorers: list[tuple[float, Scorer]] = []
    if settings.rerank == "retrieved":
        scorers.append(
            (1, Retrieved(captions, vocabulary, model.space, settings.rerank_neighbours))
        )
    if weight := settings.rerank_consensus if scorers else 1:
        scorers.append((weight, Consensus(captions, vocabulary)))
    return Ranker(proposers, scorers)
