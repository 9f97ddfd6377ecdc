"""The special tokens, at the indices that fairseq's dictionary gives them.

A vocabulary whose tokeniser has other special ids translates them to these.
"""

BOS, PAD, EOS, UNK = range(4)
SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
