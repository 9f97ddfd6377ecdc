"""Choosing lookup's two settings, which needs no training."""

from itertools import product

import numpy as np

from fairseq_fsic.assembly.building import build_model
from fairseq_fsic.assembly.model_io import ModelIO
from fairseq_fsic.assembly.ranker import ranker_of
from fairseq_fsic.data.alignment import text_is_useful
from fairseq_fsic.data.batching import fit_parts, stored_images
from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.data.sample import SampleSettings
from fairseq_fsic.data.streams import some_of
from fairseq_fsic.decoders.lookup import ARCH
from fairseq_fsic.metrics.intervals import Interval, bootstrap
from fairseq_fsic.metrics.measures import measure_for
from fairseq_fsic.training.evidence import held_out_views
from fairseq_fsic.training.recipes import Flags

NEIGHBOURS = (1, 4, 16, 64)


def tune_lookup(data: PreparedData, images: int = 200) -> tuple[Flags, Interval | None]:
    """The best flags and their score. With too little data to tell, the recipe's own stay."""
    views = held_out_views(data)
    kinds = ["predicted"] * bool(data.counts["paired_images"]) + ["adapted"] * text_is_useful(data)
    if not views or not kinds:
        return {}, None
    scores: dict[tuple[str, int], list[float]] = {key: [] for key in product(kinds, NEIGHBOURS)}
    for view, kind in product(views, kinds):
        settings = {"_name": ARCH, "ensemble_size": 1, "rerank": "retrieved", "retrieve_by": kind}
        settings["keep_form"] = "on"
        model, split = build_model(settings, ModelIO.of(view)), some_of(view.split("valid"), images)
        model.fit(fit_parts(view, SampleSettings(), kind))
        for count in NEIGHBOURS:
            model.settings.rerank_neighbours = count
            rank = ranker_of(model)
            captions = [
                one[0].text for batch in stored_images(view, split.rows) for one in rank(batch)
            ]
            scores[kind, count].extend(
                measure_for(data.caption_kind).by_image(
                    captions, [e.captions for e in split.entries]
                )
            )
    kind, count = max(scores, key=lambda key: sum(scores[key]))
    flags = {"retrieve-by": kind, "rerank-neighbours": count}
    return flags, bootstrap(np.array([scores[kind, count]]))
