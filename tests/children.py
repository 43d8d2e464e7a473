"""Our commands in child processes that can be killed, or kept from writing."""

import io
import multiprocessing
import os
import resource
import signal
import sys
import time
from importlib import import_module

from kgcore import atomic
from kgcore.store import Store

PROCESSES = multiprocessing.get_context("forkserver")  # so that a child's time goes on its job, not on imports
PROCESSES.set_forkserver_preload(["kgprep.pipeline", "kgprep.sharing", "kgtrain.training.start", "torch._dynamo"])


def call(folder, command, lasted, lifetime=0, largest_file=None):
    """`lifetime` counts from the command's first write, since a kill can do no harm before it.

    An unhandled SIGALRM ends a process as abruptly as SIGKILL does, and can be timed to within microseconds.
    """
    os.chdir(folder)
    began = []

    def begin():
        if not began:
            began.append(time.monotonic())
            signal.setitimer(signal.ITIMER_REAL, lifetime)

    for owner, name in ((atomic, "clear_drafts"), (Store, "_put")):
        real = getattr(owner, name)
        setattr(owner, name, lambda *arguments, real=real: begin() or real(*arguments))
    if largest_file is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.stdout, sys.stderr = io.StringIO(), io.StringIO()
    status = import_module(f"{command[0]}.cli").main(command[1:])
    signal.setitimer(signal.ITIMER_REAL, 0)
    lasted.value = time.monotonic() - began[0]
    sys.exit(status if not status or "space" in sys.stderr.getvalue() else 99)


def in_a_child(command, **options):
    """The exit status, and the seconds from the first write to the end."""
    lasted = PROCESSES.Value("d", lock=False)
    (child := PROCESSES.Process(target=call, args=(os.getcwd(), command, lasted), kwargs=options)).start()
    child.join()
    return child.exitcode, lasted.value
