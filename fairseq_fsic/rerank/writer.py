"""A model's captions of a batch of images: searched, ranked, and within the user's limits."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch

from fairseq_fsic.models.batches import Images
from fairseq_fsic.models.caption_model import CaptionModel
from fairseq_fsic.models.decoder import Decoder, State
from fairseq_fsic.models.search import Hypotheses, Search, search
from fairseq_fsic.rerank import scorers
from fairseq_fsic.rerank.likeness import Likeness
from fairseq_fsic.rerank.openings import best_openings, log_chances, telling_starts
from fairseq_fsic.rerank.processors import constrained
from fairseq_fsic.rerank.ranker import Candidate, Candidates, Ranker, Scorer
from fairseq_fsic.text.fields import prefix_of, texts_of, with_name, without_name
from fairseq_fsic.text.rules import Rules
from fairseq_fsic.text.symbols import PAD

SECOND_CAPTIONS = 32  # that a second decoder proposes
SECOND_VOTE = 0.15  # a beam's captions are near copies, and would elect one another
RETRY_BEAM = 8
Ranked = dict[str, list[Candidate]]  # of one image, by field. A list may be empty


class Writer:
    def __init__(
        self,
        model: CaptionModel,
        search: Search | None = None,
        members: Iterable[Decoder] | None = None,
        rerank: bool = True,
        rules: Mapping[str, Rules] | None = None,
    ) -> None:
        """It writes the fields that `rules` has, by default all."""
        self.model, self.ensemble = model, model.ensemble(members)
        self.search = search or model.default_search(rerank)
        self.rules = rules or {field: Rules(form) for field, form in model.forms.items()}
        # Whoever samples without a seed wants the samples as they were drawn.
        as_drawn = self.search.sampling and self.search.seed is None
        self.reranks = model.reranks and rerank and not as_drawn

    @torch.no_grad()
    def __call__(self, images: Images) -> list[Ranked]:
        parts = images.split(self.model.images_at_once(self.search))
        return [ranked for part in parts for ranked in self._of_batch(part)]

    def _of_batch(self, images: Images) -> list[Ranked]:
        model, facts = self.model, self.model.facts(images)
        found: list[Ranked] = [{} for _ in facts]
        decoded = model.for_decoding(images)
        start = None if model.looks_up else self.ensemble.begin(decoded)  # all fields share it
        for field, rules in self.rules.items():
            ranker = self._ranker(rules)
            if start is None:
                openings, proposed = [], self._looked_up(images, field)
            else:
                openings = self._openings(images, start, field, ranker.likeness)
                written = search(self.ensemble, decoded, self._within(field, openings), start)
                proposed = self._candidates(written, field)
            if self.reranks and model.second is not None:
                proposed = [
                    a + b for a, b in zip(proposed, self._second(images, field), strict=True)
                ]
            for i, ranked in enumerate(ranker(images, proposed, facts)):
                if not ranked and not model.looks_up:
                    one = images.select(slice(i, i + 1))
                    shorter = self._shorter(one, field, openings[i])
                    (ranked,) = ranker(one, shorter, facts[i : i + 1])
                found[i][field] = ranked
        return found

    def _openings(
        self, images: Images, start: State, field: str, likeness: Likeness | None
    ) -> list[str]:
        """What each image's caption must begin with."""
        rules, count = self.rules[field], len(images.features)
        if rules.starts_with or not (choices := list(rules.form.shape.openings)):
            return [rules.opening] * count
        spelled = self.model.vocabulary.encode_all([with_name(field, one) for one in choices])
        starts = telling_starts(spelled)
        each = [log_chances(self.ensemble, start, tokens, images.features) for tokens in starts]
        likenesses = torch.zeros(count, len(choices))
        if likeness:
            directions = self.model.space.directions(images).cpu()
            likenesses = torch.tensor([likeness.contrast(one, choices) for one in directions])
        return [choices[i] for i in best_openings(torch.stack(each, 1), likenesses).tolist()]

    def _within(self, field: str, openings: list[str]) -> Search:
        rules, vocabulary = self.rules[field], self.model.vocabulary
        longer = len(vocabulary.encode(rules.starts_with)) if rules.starts_with else 0
        options = replace(self.search, max_len=self.search.max_len + longer)
        named = [with_name(field, opening).strip() for opening in openings]
        return constrained(options, named, rules.avoid, vocabulary)

    def _shorter(self, images: Images, field: str, opening: str) -> Candidates:
        """Another try: the likeliest captions that end by themselves within about the limit."""
        rules, options = self.rules[field], self._within(field, [opening])
        named = len(self.model.vocabulary.encode(prefix_of(field))) if field else 0
        limits = [options.max_len]
        if rules.max_words:
            limits.append(named + math.ceil(1.3 * rules.max_words) + 2)
        if rules.max_chars:
            limits.append(named + rules.max_chars // 3 + 1)
        options = replace(
            options, beam=RETRY_BEAM, max_len=min(limits), sampling=False, temperature=1, lenpen=0
        )
        found = search(self.ensemble, self.model.for_decoding(images), options)
        return [[c for c in own if not c.faults] for own in self._candidates(found, field)]

    def _candidates(self, found: Hypotheses, field: str) -> Candidates:
        vocabulary, form = self.model.vocabulary, self.rules[field].form
        named = len(vocabulary.encode(prefix_of(field))) if field else 0

        def candidate(ids: list[int], log_probs: list[float], score: float) -> Candidate:
            text = without_name(field, vocabulary.decode(ids))
            log_probs = log_probs[named : len(ids) - ids.count(PAD)] or [0.0]
            if form.tail:
                log_probs = log_probs[: len(vocabulary.encode(form.tail.split(text)[0])) + 1]
            is_cut = PAD not in ids and form.kind == "sentence" and not form.tail
            return Candidate(text, tuple(log_probs), score, faults=is_cut)

        return [
            [candidate(*one) for one in zip(*image, strict=True) if one[2] > -math.inf]
            for image in zip(*(part.tolist() for part in found), strict=True)
        ]

    def _looked_up(self, images: Images, field: str) -> Candidates:
        """The training captions that are nearest to each image."""
        model, count = self.model, self.search.beam
        wanted = count * len(model.forms) * (20 if field else 1)  # other fields may be nearer
        found = model.training_memory().look_up(model.space.directions(images), wanted).tolist()
        texts = (texts_of(field, map(model.vocabulary.decode, own)) for own in found)
        return [list(map(Candidate, own[:count])) for own in texts]

    def _second(self, images: Images, field: str) -> Candidates:
        assert self.model.second is not None
        second = self.model.second.model
        assert isinstance(second, CaptionModel)
        found = Writer(second, rules={field: Rules(second.forms[field])})
        return [
            [replace(one, vote=SECOND_VOTE) for one in ranked[field][:SECOND_CAPTIONS]]
            for ranked in found(images._replace(requests=None))
        ]

    def _ranker(self, rules: Rules) -> Ranker:
        model, settings = self.model, self.model.settings
        if not self.reranks:
            return Ranker(rules)
        composes = self.search.sampling
        if composes and rules.form.kind != "sentence":  # ranking whole ones makes them less true
            weighted = [(1.0, scorer) for scorer in model.scorers]
        else:
            weighted = self._scorers(rules)
        likeness = Likeness(model.word_vectors) if settings.rerank_check else None
        directions = model.space.directions
        return Ranker(rules, weighted, likeness, directions, composes, settings.rerank_agreement)

    def _scorers(self, rules: Rules) -> list[tuple[float, Scorer]]:
        model, settings = self.model, self.model.settings
        captions = model.pooled or model.training_memory()
        found: list[tuple[float, Scorer]] = []
        # CIDEr suits only sentences of about one length.
        retrieves = settings.rerank == "retrieved" and (rules.form.is_even or model.looks_up)
        if retrieves:
            near = (captions, model.vocabulary, model.space, settings.rerank_neighbours)
            found.append((1, scorers.Retrieved(*near)))
        if weight := settings.rerank_consensus if retrieves else 1:
            by_cider = settings.rerank_overlap == "cider" and rules.form.is_even
            consensus = scorers.Consensus(captions, model.vocabulary)
            found.append((weight, consensus if by_cider else scorers.shared_words))
        others = sum(weight for weight, _ in found)
        if retrieves and model.pooled:  # its merits are smaller, and the check would drown them
            others /= 2
        if settings.rerank_check:
            found.append((settings.rerank_check * others, scorers.grounding))
        if settings.rerank_likelihood:
            found.append((settings.rerank_likelihood * others, scorers.likelihood))
        ours = sum(weight for weight, _ in found)
        return [*found, *((ours, scorer) for scorer in model.scorers)]
