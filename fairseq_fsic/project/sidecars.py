"""Writing a project's captions beside their images."""

from collections import Counter, defaultdict

from fairseq_fsic.common import outputs
from fairseq_fsic.common.atomic import encoded, write_bytes
from fairseq_fsic.project.project import Project
from fairseq_fsic.project.sources import Source, read_sources
from fairseq_fsic.readers.sidecars import sidecar_places


def write_sidecars(project: Project, drafts: bool) -> dict[str, int]:
    """How many were `written`, were `current`, were `removed`, or are in dispute and were `kept`.

    They are read first, so whatever one holds is in the project before it is replaced.
    """
    sidecars = (
        [] if "sidecars" in project.store.fact("sources", {}) else [Source(project.photos, "pairs")]
    )
    read_sources(project, sidecars)
    images, counts, ledger = defaultdict(list), Counter[str](), outputs.Ledger()
    for item in project.store.items("NOT missing"):
        images[project.photos / item.name].append(item)
    for path, (file, *_) in sidecar_places(list(images), ".txt").items():
        items = images[path]
        own = [text for item in items for text in item.captions]
        offered = [item.draft for item in items if item.draft and not item.skipped][:1]
        text = "".join(f"{one}\n" for one in own or offered * drafts)
        now = file.read_text("utf-8-sig", "replace") if file.exists() else ""
        was_draft = bool(now) and (ledger.is_draft(now, file) or ledger.is_ours(file))
        if any(item.other_version for item in items):
            counts["kept"] += 1
        elif text:
            if not own or was_draft or ledger.is_draft(text, file):
                outputs.record_draft(text, file, is_draft=not own)
            if own and was_draft:
                outputs.record(file, encoded(text), ours=False)
            if now.split() != text.split():
                write_bytes(file, encoded(text))
            counts["current" if now.split() == text.split() else "written"] += 1
        elif now and all(item.skipped for item in items):
            file.unlink()
            counts["removed"] += 1
    read_sources(project)
    return {name: counts[name] for name in ("written", "current", "removed", "kept")}
