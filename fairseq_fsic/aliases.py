"""Imports of earlier releases, and where their names live now."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# A former module, and the modules to look in. `assembly.released` adapts changed arguments.
MOVED = {
    "allocator": "hardware.allocator",
    "atomic": "storage.atomic",
    "checkpoints": "storage.checkpoints",
    "core.adaptation": "retrieval.adaptation",
    "core.agreement": "retrieval.cider",
    "core.bridge": "retrieval.fitted",
    "core.distillation": "assembly.released core.terms.images retrieval.rewarded",
    "core.embedders": "retrieval.embedders",
    "core.memory": "retrieval.memory",
    "core.model": "assembly.model",
    "core.objective": "assembly.released assembly.objective core.terms.term",
    "core.self_critical": "assembly.released",
    "core.sources": "retrieval.sources",
    "core.space": "retrieval.space",
    "data.captions": "readers.captions readers.corpus",
    "data.dataset": "storage.dataset",
    "data.findings": "readers.findings",
    "data.folders": "readers.folders readers.matching",
    "data.material": "data.sample",
    "data.tables": "readers.tables readers.rows",
    "data.text": "readers.text",
    "description": "storage.model_io assembly.building",
    "encoders.images": "readers.images",
    "encoders.precomputed": "readers.features",
    "encoders.store": "storage.features",
    "exports": "storage.exports",
    "formats": "storage.versions",
    "metrics.results": "readers.results",
    "optimizer": "host.optimizer",
    "repairs": "host.patches",
    "scenes": "preparation.scenes",
    "symbols": "core.symbols",
    "tensors": "data.batching",
    "user_code": "host.user_dir",
    "words": "data.words",
}
RENAMED = {
    "Bridge": "FittedParts",
    "Interface": "ModelIO",
    "Material": "TrainingSample",
    "agreement": "pairwise_cider",
    "build_bridge": "fit_parts",
    "sample_material": "draw_sample",
}
_PREFIX = "fairseq_fsic."


class _Former(ModuleType):
    def __getattr__(self, name: str) -> Any:
        for home in MOVED[self.__name__.removeprefix(_PREFIX)].split():
            names = vars(import_module(_PREFIX + home))
            if RENAMED.get(name, name) in names:
                return names[RENAMED.get(name, name)]
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class _Finder:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        moved = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED
        return ModuleSpec(name, self) if moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Former(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    sys.meta_path.append(_Finder())
