"""The special tokens, at the indices that fairseq's dictionary gives them."""

BOS, PAD, EOS, UNK = range(4)
SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
