"""Giving a registered class more flags, as a user's package is imported after ours."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import fields, make_dataclass

from fairseq.dataclass import FairseqDataclass
from hydra.core.config_store import ConfigStore

from fairseq_fsic.common.errors import InputError
from fairseq_fsic.common.settings import flag


def set_flags(
    group: str, name: str, cls: type, registry: dict[str, type], parts: Iterable[type]
) -> None:
    """All that fairseq's `register_` functions do with a dataclass."""
    own = list(dict.fromkeys(parts))
    bases = [one for one in own if not any(one in other.__mro__[1:] for other in own)]
    declared = {id(field): field.name for one in bases for field in fields(one)}
    for taken, count in Counter(declared.values()).items():
        if count > 1:
            raise InputError(f"{flag(taken)} is a flag already. Give yours another name")
    registry[name] = config = make_dataclass("Config", [], bases=(*bases, FairseqDataclass))
    setattr(cls, "__dataclass", config)
    ConfigStore.instance().store(name=name, group=group, node=config(_name=name), provider="fsic")
