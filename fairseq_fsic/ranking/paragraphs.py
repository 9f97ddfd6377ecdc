"""A composer: paragraphs of the sentences that the candidates agree on most."""

from dataclasses import dataclass, replace

from fairseq_fsic.common.form import ENDS, Form
from fairseq_fsic.common.words import content_words, repeats, sentences, words
from fairseq_fsic.core.batches import Images
from fairseq_fsic.ranking.ranker import Candidate, Candidates
from fairseq_fsic.ranking.words import Expectation, ExpectedWords

NEW = 0.5  # of a sentence's content words must be new to the paragraph
LONGEST = 1.3  # times the examples' length
FIRST, LAST = 0.0, 1.0  # places in a paragraph


@dataclass(frozen=True)
class Paragraphs:
    form: Form
    expected: ExpectedWords

    def __call__(self, images: Images, candidates: Candidates) -> Candidates:
        expectations = self.expected.of(images, candidates)
        return [
            [replace(image[0], text=text, vote=0, mended=False) for text in self._grown(image, one)]
            for image, one in zip(candidates, expectations, strict=True)
        ]

    def _grown(self, candidates: list[Candidate], expected: Expectation) -> list[str]:
        """An opening sentence, then any closing one, then others; the text after each step."""
        places, chosen, found = self._places(candidates), list[str](), list[str]()
        bags, said = {text: content_words(text) for text in places}, frozenset[str]()
        needed = [FIRST, LAST] if self.form.last_opening or self.form.ending else [FIRST]
        while needed or len(words(found[-1])) < LONGEST * self.form.length:
            if needed:
                wanted = needed.pop(0)
                options = [text for text, place in places.items() if place == wanted]
            else:
                middle = (text for text, place in places.items() if FIRST < place < LAST)
                options = [
                    text for text in middle if len(bags[text] - said) > NEW * len(bags[text])
                ]
                options = [t for t in options if not self.form.is_repetitive(f"{found[-1]} {t}")]
            if not options:
                break
            chosen.append(max(options, key=lambda text: expected.merit(said | bags[text])))
            said |= bags[chosen[-1]]
            if not needed:
                found.append("".join(sorted(chosen, key=places.__getitem__)).strip())
        return found

    def _places(self, candidates: list[Candidate]) -> dict[str, float]:
        """Whole sentences, each with where it stood. Text in lines or sections is left as it is."""
        form, places = self.form, dict[str, float]()
        for text in (one.text for one in candidates if "\n" not in one.text):
            parts = sentences(text + " " * text[-1:].isascii())
            closing = len(sentences(form.ending)) or bool(form.last_opening)
            if closing:
                last, parts = "".join(parts[-closing:]), parts[:-closing]
                places |= {last: LAST} if form.can_close(last) else {}
            for i, part in enumerate(parts):
                if part.rstrip().endswith(ENDS) and repeats(part) < 2:
                    places.setdefault(part, i / len(parts))
        return places
