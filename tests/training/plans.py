from fairseq_fsic.data.dataset import PreparedData
from fairseq_fsic.settings import Training
from fairseq_fsic.training.planner import plan_training


def plan_of(data, run, recipe=None, flags=None, **settings):
    return plan_training(PreparedData(data), run, Training(recipe=recipe, flags=flags, **settings))


def flags_of(words):
    """From a command line's flags, each of which has a value."""
    return {name[2:]: value for name, value in zip(words[::2], words[1::2], strict=True)}
