"""A pretrained decoder reads its tower's tokens, but retrieval goes by the data set's encoder."""

from torch.nn.utils.rnn import pad_sequence

from fairseq_fsic.core.batches import Images
from fairseq_fsic.retrieval.space import FeatureSpace


class TowerSpace(FeatureSpace):
    def for_decoding(self, images: Images) -> Images:
        assert images.requests is not None
        tokens = [request.tokens.float() for request in images.requests]
        real = pad_sequence([part.new_ones(len(part)).bool() for part in tokens], True)
        found = Images(pad_sequence(tokens, True), None if real.all() else real, images.requests)
        return found.to(images.features.device)
