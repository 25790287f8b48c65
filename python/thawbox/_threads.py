"""Awaits the blocking calls."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ._native import Stop

# Importing asyncio takes longer than starting a sandbox, so only those who use it do.
if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
Listener = Callable[[bytes], Any]


async def in_thread(call: Callable[[Stop], T], executor: Executor | None = None) -> T:
    """Makes the call on one of the executor's threads, or else on a new one.

    If the task is cancelled, so is the call.
    """
    import asyncio

    stop = Stop()
    try:
        future = executor.submit(call, stop) if executor else _start(call, stop)
        return await asyncio.wrap_future(future)
    finally:
        stop.set()


def _start(call: Callable[[Stop], T], stop: Stop) -> Future[T]:
    from concurrent.futures import Future

    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call(stop))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=work, name="thawbox").start()
    return future


def on_loop(listener: Listener | None) -> Listener | None:
    """The same listener for another thread to call. It runs, and is awaited, on this loop."""
    if listener is None:
        return None
    import asyncio
    import inspect
    from concurrent.futures import wait

    loop, caller = asyncio.get_running_loop(), asyncio.current_task()

    async def deliver(chunk: bytes) -> None:
        if inspect.isawaitable(outcome := listener(chunk)):
            await outcome

    def forward(chunk: bytes) -> None:
        delivery = asyncio.run_coroutine_threadsafe(deliver(chunk), loop)
        # Waiting slows the guest to the listener's pace. The loop may stop in the meantime.
        while not wait([delivery], timeout=0.1).done:
            if loop.is_closed() or caller is None or caller.done():
                raise asyncio.CancelledError
        delivery.result()

    return forward
