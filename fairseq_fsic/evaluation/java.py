"""pycocoevalcap's Java programs, in a child process that can be stopped whatever Java does."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any


class JavaError(RuntimeError):
    pass


def require_java() -> None:
    if not shutil.which("java"):
        raise JavaError("Java is not installed (on Debian, the package default-jre-headless)")


def java_version() -> int:
    require_java()
    try:
        about = subprocess.run(["java", "-version"], capture_output=True, text=True, timeout=60)
    except subprocess.TimeoutExpired:
        raise JavaError("`java -version` gave no answer") from None
    if not (found := re.search(r'version "(?:1\.)?(\d+)', about.stderr)):
        raise JavaError(f"`java -version` failed: {about.stderr.strip()[:200]}")
    return int(found[1])


def run(job: str, payload: Any, timeout: float) -> Any:
    """Run a job of `java_jobs` on JSON data."""
    require_java()
    # Under some locales METEOR prints decimal commas.
    options = os.environ.get("JAVA_TOOL_OPTIONS", "") + " -Duser.language=en -Duser.country=US"
    environment = os.environ | {"JAVA_TOOL_OPTIONS": options + " -Dfile.encoding=UTF-8"}
    with tempfile.TemporaryDirectory() as folder:
        exchange, log = Path(folder, "exchange.json"), Path(folder, "log")
        exchange.write_text(json.dumps(payload))
        with log.open("wb") as output:
            child = subprocess.Popen(
                [sys.executable, "-m", "fairseq_fsic.evaluation.java_jobs", job, exchange],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            raise JavaError(f"Java gave no answer in {timeout:g} s (--java-timeout)") from None
        finally:
            _stop_with_children(child)
        if status:
            lines = map(str.strip, log.read_text(errors="replace").split("\n"))
            told = [line for line in lines if line and not line.startswith(("Picked up", "at "))]
            last = "; ".join(told[-4:])
            raise JavaError(f"the Java step failed: {last or f'exit status {status}'}")
        return json.loads(exchange.read_text())


def _stop_with_children(child: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(child.pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    child.wait()
