"""Word Mover's Distance as a caption score (Kilickaya et al., 2017), through gensim."""

import math
from pathlib import Path
from statistics import fmean

from fairseq_fsic.common.errors import InputError, require_extra


def word_movers_similarity(
    captions: dict[int, list[str]], references: dict[int, list[str]], path: Path
) -> float:
    """100 times the mean of exp(-distance) to each image's nearest reference."""
    require_extra("wmd", "WMD", "gensim", "ot")
    from gensim.models import KeyedVectors
    from gensim.parsing.preprocessing import STOPWORDS

    try:
        vectors = KeyedVectors.load_word2vec_format(path.resolve(), binary=".bin" in path.suffixes)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path}: not word vectors in word2vec's format: {error}") from error

    def known(text: str) -> list[str]:
        return [word for word in text.split() if word in vectors and word not in STOPWORDS]

    def similarity(ours: list[str], theirs: list[str]) -> float:
        return math.exp(-vectors.wmdistance(ours, theirs, norm=False)) if ours and theirs else 0.0

    if not any(known(text) for texts in references.values() for text in texts):
        raise InputError(f"{path}: has a vector for none of the references' words")
    return 100 * fmean(
        max(similarity(known(caption), known(text)) for text in references[image])
        for image, (caption,) in captions.items()
    )
