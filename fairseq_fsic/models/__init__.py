"""The models: the decoders, their ensemble (Eq. 3), and the search.

fairseq's convention gives this package the name that the function `fairseq_fsic.models` has too.
So calling the package calls that function.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return import_module("fairseq_fsic.api.learning").models(*arguments, **keywords)


sys.modules[__name__].__class__ = _Callable
