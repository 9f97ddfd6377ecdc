"""fairseq's task, in `few_shot_caption.py`, and what it needs."""
