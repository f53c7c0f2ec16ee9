"""Run tasks on this machine's cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from rlhf_data.building.worker import Task, Worker
from rlhf_data.cache.shard import Shard
from rlhf_data.core.errors import CacheError

_MOST_BY_DEFAULT = 16  # each holds a tokenizer and a chunk in memory
_worker: Worker  # of a forked process


class Runner(NamedTuple):
    start: Callable[[Task], Callable[[], Shard]]  # returns a function that waits for the shard
    ahead: int  # tasks to keep under way


def default_processes() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_BY_DEFAULT)


@contextmanager
def local_runner(worker: Worker, processes: int) -> Iterator[Runner]:
    """Workers are forked, which costs no import and needs no `if __name__ == "__main__"` in the user's script."""
    if processes <= 1 or multiprocessing.current_process().daemon:  # a daemon may have no children
        yield Runner(lambda task: lambda: worker.run(task), 1)
        return
    watched, alive = os.pipe()
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _begin, (worker, watched, alive))
    try:
        yield Runner(lambda task: pool.submit(_run, task).result, 2 * processes)
        pool.shutdown()
    except BrokenExecutor:
        raise CacheError(
            "A worker process died, perhaps for lack of memory. Run again to resume, with a lower --num-proc."
        ) from None
    finally:
        os.write(alive, b"x" * processes)
        pool.shutdown(cancel_futures=True)
        os.close(alive)
        os.close(watched)


def _begin(worker: Worker, watched: int, alive: int) -> None:
    global _worker
    _worker = worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    os.close(alive)

    def end_with_parent() -> None:
        """The read returns when the parent gives up, or is killed. An orphan would hold the entry's lock."""
        os.read(watched, 1)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _run(task: Task) -> Shard:
    return _worker.run(task)
