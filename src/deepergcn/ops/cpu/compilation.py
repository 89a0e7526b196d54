"""A log message that explains the delay when Numba's disk cache lacks a kernel."""

import logging

from numba.core import event

logger = logging.getLogger("deepergcn.compilation")


class CompilationListener(event.Listener):
    """Logs once in each process. Numba sends `numba:compile` only after a cache miss."""

    def __init__(self) -> None:
        self._logged = False

    def on_start(self, compilation: event.Event) -> None:
        dispatcher = compilation.data["dispatcher"]
        # Only the parallel kernels take seconds to compile.
        is_slow = dispatcher.__module__.startswith("deepergcn.") and dispatcher.targetoptions.get("parallel")
        if is_slow and not self._logged:
            self._logged = True
            logger.info("Compiling CPU kernels, which can take a minute. Later runs load them from a cache.")

    def on_end(self, compilation: event.Event) -> None:
        pass
