import unicodedata

import pytest
import torch

from fairseq_fsic.retrieval.memory import CaptionMemory
from fairseq_fsic.text.symbols import EOS, PAD, UNK
from fairseq_fsic.text.vocabulary import Pieces, Words
from fairseq_fsic.text.words import words

SENTENCES = {
    "A dog's T-shirt, 2.5 m long.": ["a", "dog", "'s", "t-shirt", "2.5", "m", "long"],
    "三只狗在打闹。": list("三只狗在打闹"),
    "穿T恤的人": ["穿", "t", "恤", "的", "人"],
    "كَلْبٌ يركض، في الحديقة": ["كَلْبٌ", "يركض", "في", "الحديقة"],
    "कुत्ता दौड़ रहा है।": ["कुत्ता", "दौड़", "रहा", "है"],
    "İki köpek ışıkta": ["iki", "köpek", "ışıkta"],
    "Große Käfer": ["große", "käfer"],
    "หมาวิ่ง": ["ห", "ม", "า", "วิ่", "ง"],
}


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_every_script_round_trips_and_splits_into_words(form):
    vocabulary = Pieces.learn(list(SENTENCES), size=10)
    for sentence, wanted in SENTENCES.items():
        text = unicodedata.normalize(form, sentence)
        assert vocabulary.decode(vocabulary.encode(text)) == unicodedata.normalize("NFC", sentence)
        assert words(text) == [unicodedata.normalize("NFC", word) for word in wanted]


def test_the_papers_vocabulary_keeps_words_seen_more_than_five_times():
    vocabulary = Words.learn(["A dog."] * 6 + ["cat"] * 5, min_count=6)
    assert vocabulary.encode("a CAT dog") == [4, UNK, 5]
    assert vocabulary.decode([4, UNK, 5, 2]) == "a dog"


def test_agreement_ignores_letter_case_and_punctuation():
    texts = ["A dog, running fast.", "a dog running fast", "two cats sleep here"]
    vocabulary, memory = Pieces.learn(texts, 200), CaptionMemory()
    rows = [torch.tensor([*vocabulary.encode(text), EOS]) for text in texts]
    tokens = torch.nn.utils.rnn.pad_sequence(rows, True, PAD)
    memory.fill(
        tokens, torch.eye(3), torch.eye(3), torch.tensor(vocabulary.scored_as()), torch.zeros(0)
    )
    found = memory.cider(tokens[None, :1], tokens[None])
    assert found.flatten().tolist() == pytest.approx([10, 10, 0])
