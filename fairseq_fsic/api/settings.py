"""What `learn` and the review page's Learn are told, but for their inputs."""

from dataclasses import dataclass, field, replace
from typing import Any

from fairseq_fsic.api.arguments import Place, take
from fairseq_fsic.training.recipes import Flags, lasting

POOL = 5000  # uncaptioned images that training uses. The others are only captioned


@dataclass(frozen=True)
class Learning:
    recipe: str | None = None
    scale: float | None = None
    time_budget: float | None = None
    flags: Flags = field(default_factory=dict)
    preparing: dict[str, Any] = field(default_factory=dict)  # the options of `prepare`
    hardware: dict[str, Any] = field(default_factory=dict)  # `device` and `precision`
    pool: int = POOL
    least_held_out: int = 10  # pairs; with too few to spare so many, the model has no score

    @classmethod
    def of(
        cls,
        options: dict[str, Any],
        recipe: Place | None,
        scale: float | None,
        time_budget: float | None,
        flags: Flags,
    ) -> "Learning":
        preparing = {name: value for name, value in options.items() if value is not None}
        hardware = take(preparing, "device", "precision")
        preparing.pop("strict", None)
        flags = flags | ({"cpu": True} if hardware.get("device") == "cpu" else {})
        if hardware.get("precision") == "auto":
            del hardware["precision"]
        return cls(str(recipe or "") or None, scale, time_budget, flags, preparing, hardware)

    def record(self) -> dict[str, Any]:
        """What the review page takes over. The rest is about one command or one machine."""
        own = {"recipe": self.recipe, "scale": self.scale, "time_budget": self.time_budget}
        return own | {"flags": lasting(self.flags), "preparing": self.preparing}

    def after(self, earlier: dict[str, Any] | None, minutes: float) -> "Learning":
        """With whatever it leaves open taken from an earlier `record`."""
        before = Learning(**earlier) if earlier else Learning(time_budget=minutes)
        same_kind = self.recipe in (None, before.recipe)
        return replace(
            self,
            recipe=self.recipe or before.recipe,
            scale=self.scale or before.scale,
            time_budget=self.time_budget or before.time_budget,
            flags=(lasting(before.flags) if same_kind else {}) | self.flags,
            preparing=before.preparing | self.preparing,
        )
