"""Keeping the newest version that loads in service, as TF Serving does."""

import ctypes
import gc
import sys
from collections.abc import Callable
from pathlib import Path

from nextclick.serving import versions
from nextclick.serving.runtime import Runtime


def _state(folder: Path) -> list[tuple[Path, int, int]]:
    return sorted((path, (stat := path.stat()).st_size, stat.st_mtime_ns) for path in folder.rglob("*"))


class Loader:
    def __init__(self, base: Path, tell: Callable[[str], None]) -> None:
        self.base, self.tell = base, tell
        self.live: Runtime | None = None
        self.failures: dict[int, str] = {}
        self._tried: dict[Path, object] = {}
        self._swapped = False

    def poll(self) -> None:
        """A new version is warmed up before the old one goes. One that fails is tried again if it changes."""
        if self._swapped:  # a poll later, when the old version's last requests are done
            self._swapped = False
            gc.collect()
            if sys.platform == "linux":
                ctypes.CDLL(None).malloc_trim(0)  # glibc would keep the old weights' pages
        for folder in reversed(versions.numbered(self.base)):
            try:
                state = _state(folder)
            except OSError:  # it is being removed
                continue
            is_unchanged = self._tried.get(folder) == state
            if is_unchanged and self.live and folder == self.live.folder:
                return
            if is_unchanged and int(folder.name) in self.failures:
                continue
            self._tried[folder] = state
            try:
                runtime = Runtime(folder, inline=True)
                runtime.warm_up()
            except Exception as error:  # a damaged export fails in many ways, and none may stop the server
                self.failures[int(folder.name)] = str(error).strip().split("\n")[0][:300]
                self.tell(f"Version {folder.name} does not load: {self.failures[int(folder.name)]}")
                if self.live and folder == self.live.folder:
                    return
                continue
            self.failures.pop(int(folder.name), None)
            self.live, self._swapped = runtime, True
            self.tell(f"Serving version {folder.name}.")
            return
