"""Runs jobs on a Ray cluster, with one pool on each node. It needs `thawbox[ray]`.

    with Fleet("s3://builds/templates/data") as fleet:
        for result in fleet.map(snippets):
            ...

A batch of jobs is an ordinary Ray task, so Ray chooses its node, and runs it again elsewhere if
that node is lost. The task hands its batch to the pool of the node that it finds itself on.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import subprocess
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sized
from concurrent import futures
from typing import Any

from ._command import find_command
from ._jobs import Job, Result, StrPath, each, failure
from ._native import Error
from ._pool import Pool
from ._template import Template
from ._tools import Tools, gather
from ._volume import Volume

try:
    import ray
    from ray.exceptions import RayActorError, RayError, RayTaskError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
    from tqdm.auto import tqdm
except ImportError as missing:
    raise ImportError("a fleet needs Ray; install thawbox[ray]") from missing

__all__ = ["Fleet"]

_RETRIES = 3
# How many batches are under way for each of the cluster's CPUs.
_AHEAD = 4
# The seconds that a call waits for leave under its tool's rate.
_RATE_PATIENCE = 60


class Fleet:
    """Pools of one template on the nodes of the Ray cluster that this process is connected to.

    `template` is a URL, which each node pulls once, or a name in each node's store. `policy` is a
    path on each node, as is a volume's `host`. Each node has its own copy of `tools`. Their rates
    hold for the whole fleet.

    A batch that is lost with its node is run again, unless its jobs can call tools or write to a
    volume: they may have done so already. Those jobs then get the outcome "error". Pass `retries`
    to decide otherwise.

    `start_timeout` is the seconds that a pool's process may take to start and load the tools.
    """

    def __init__(
        self,
        template: str = "default",
        *,
        memory: int | str | None = None,
        disk: int | str | None = None,
        cpus: int | None = None,
        volumes: Iterable[Volume] = (),
        tools: Tools | None = None,
        policy: StrPath | None = None,
        retries: int | None = None,
        jail: bool = True,
        start_timeout: float = 300,
    ):
        volumes = list(volumes)
        can_act = bool(tools) or policy is not None or any(it.mode == "rw" for it in volumes)
        self.retries = (0 if can_act else _RETRIES) if retries is None else retries
        self.start_timeout = start_timeout
        options: dict[str, Any] = {
            "memory": memory,
            "disk": disk,
            "cpus": cpus,
            "volumes": volumes,
            "tools": tools,
            "policy": policy,
            "jail": jail,
        }
        if not ray.is_initialized():
            ray.init()
        roster = ray.remote(_Roster).options(num_cpus=0, scheduling_strategy=_here())
        self._roster: Any = roster.remote(template, options)
        self._task = ray.remote(_run_batch).options(
            num_cpus=1, max_retries=self.retries, retry_exceptions=[RayActorError]
        )

    def map(
        self, jobs: Iterable[Job | str], *, batch: int = 16, progress: bool = True
    ) -> Iterator[Result]:
        """Yields exactly one result for each job, in order. A string is code.

        Jobs are taken only a little ahead of the results, so there may be any number. A batch's
        jobs run one after the other, so make batches small if jobs are long.
        """
        total = len(jobs) if isinstance(jobs, Sized) else None
        # On no terminal, tqdm shows nothing.
        with tqdm(total=total, unit="job", disable=None if progress else True) as bar:
            for task, count in self._submit(each(jobs), batch):
                results = _results(task, count)
                bar.update(count)
                yield from results

    def stats(self) -> dict[str, dict[str, int]]:
        """`Pool.stats` of each node that has a pool and is alive, by Ray's id for the node."""
        stats = {}
        for node, pool in ray.get(self._alive_roster().pools.remote()).items():
            try:
                stats[node] = ray.get(pool.stats.remote())
            except RayActorError:
                continue
        return stats

    def close(self) -> None:
        """Ends the pools. They also end with this process."""
        if self._roster is not None and ray.is_initialized():
            ray.kill(self._roster)
        self._roster = None

    def __enter__(self) -> Fleet:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _alive_roster(self) -> Any:
        if self._roster is None:
            raise Error("the fleet is closed")
        return self._roster

    def _submit(self, jobs: Iterator[Job | str], batch: int) -> Iterator[tuple[Any, int]]:
        """Yields each batch's task and size, and keeps later batches under way meanwhile."""
        if batch < 1:
            raise ValueError("a batch needs room for at least one job")
        under_way: list[tuple[Any, int]] = []
        room, name = 0, uuid.uuid4().hex
        try:
            for turn in itertools.count():
                # The cluster may have grown, but asking costs about as much as a task.
                if turn % 64 == 0:
                    room = _AHEAD * max(1, int(ray.cluster_resources().get("CPU", 0)))
                while len(under_way) < room and (some := list(itertools.islice(jobs, batch))):
                    task = self._task.remote(self._alive_roster(), name, some, self.start_timeout)
                    under_way.append((task, len(some)))
                if not under_way:
                    return
                yield under_way[0]
                del under_way[0]
        finally:
            if under_way and ray.is_initialized():
                self._abandon(name, [task for task, _ in under_way])

    def _abandon(self, name: str, tasks: list[Any]) -> None:
        """Has the pools skip what is left of a map.

        `ray.cancel` ends the whole driver if it meets a task that is being handed to a worker.
        """
        if self._roster is not None:
            self._roster.abandon.remote(name)
        # Ray logs each failure that nobody has asked for.
        for task in tasks:
            task.future()


def _results(task: Any, count: int) -> list[Result]:
    try:
        return list(ray.get(task))
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if isinstance(cause, _Unfit):
            raise Error(str(cause)) from None
        if not isinstance(cause, RayError):
            raise
        reason = f"lost with its node or process ({type(cause).__name__}); it may have run"
        return [failure(reason) for _ in range(count)]


def _here() -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


class _Unfit(Exception):
    """A node cannot have a pool, and trying again will not help."""


def _unfit(cause: object) -> _Unfit:
    return _Unfit(f"the node {os.uname().nodename} cannot run sandboxes: {cause}")


class _Node:
    """An actor: one node's pool."""

    def __init__(self, roster: Any, template: str, size: int, options: dict[str, Any]):
        self.roster, self.template, self.size, self.options = roster, template, size, options
        self.pool: Pool | None = None
        self.opening = threading.Lock()
        self.abandoned: set[str] = set()

    def ping(self) -> None:
        """Answers once this process has started. Unlike `run`, it is safe for Ray to repeat."""

    def abandon(self, name: str) -> None:
        self.abandoned.add(name)

    def run(self, name: str, jobs: list[Job | str]) -> list[Result]:
        with self.opening:
            pool = self.pool = self.pool or self.open()
        return [pool._attempt(job) for job in jobs if name not in self.abandoned]

    def open(self) -> Pool:
        """The storage may be away for a moment."""
        self.abandoned.update(ray.get(self.roster.abandoned_maps.remote()))
        for pause in (0, 1, 4):
            time.sleep(pause)
            try:
                template: Template | str = self.template
                if "://" in self.template:
                    name = "fleet-" + hashlib.sha256(self.template.encode()).hexdigest()[:16]
                    memory = self.options["memory"]
                    template = Template.pull(self.template, name, force=True, max_memory=memory)
                    if not ray.get(self.roster.is_agreed.remote(_version(name))):
                        problem = _unfit(
                            f"{self.template} has changed since the fleet first pulled it"
                        )
                        break
                tools = gather(self.options["tools"], self.options["policy"])
                options: dict[str, Any] = {**self.options, "policy": None}
                options["tools"] = tools and tools.sharing_rates(self.take)
                return Pool(template, self.size, **options)
            except Exception as error:
                problem = _unfit(error)
        raise problem

    def take(self, tool: str, count: int, period: float) -> Any:
        return _wait(self.roster.take.remote(tool, count, period), _RATE_PATIENCE)

    def stats(self) -> dict[str, int]:
        return self.pool.stats() if self.pool else {}


def _version(name: str) -> str:
    """Is the same for two templates that were pulled from the same push."""
    found = json.loads(subprocess.check_output([find_command(), "inspect", "--json", name]))
    memory = found["snapshots"].get("live", {}).get("layers", [])
    layers = [it["hash"] for it in found["image"]["layers"]] + [it["id"] for it in memory]
    return json.dumps([found["settings"], layers])


class _Roster:
    """An actor beside the driver. It owns the nodes' actors, so that they end with the fleet."""

    def __init__(self, template: str, options: dict[str, Any]):
        self.template, self.options = template, options
        self.nodes: dict[str, Any] = {}
        self.version: str | None = None
        self.abandoned: set[str] = set()
        self.calls: defaultdict[str, deque[float]] = defaultdict(deque)

    def is_agreed(self, version: str) -> bool:
        """The first node to pull the template decides which one the fleet runs."""
        self.version = self.version or version
        return self.version == version

    def take(self, tool: str, count: int, period: float) -> float | None:
        """Counts a call towards its tool's rate, or else says how long it must wait."""
        now, calls = time.monotonic(), self.calls[tool]
        while calls and now - calls[0] >= period:
            calls.popleft()
        if len(calls) >= count:
            return calls[-count] + period - now
        calls.append(now)
        return None

    def abandon(self, name: str) -> None:
        self.abandoned.add(name)
        for node in self.nodes.values():
            node.abandon.options(concurrency_group="ping").remote(name).future()

    def abandoned_maps(self) -> set[str]:
        return self.abandoned

    def pool_on(self, node: str) -> Any:
        if node not in self.nodes:
            resources = next(it["Resources"] for it in ray.nodes() if it["NodeID"] == node)
            size = max(1, int(resources.get("CPU", 0)))
            # The tasks hold the CPUs. A ping has its own thread, so that it waits for no job.
            actor = ray.remote(concurrency_groups={"ping": 1})(_Node).options(
                num_cpus=0,
                max_concurrency=size + 1,
                max_restarts=-1,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
            )
            roster = ray.get_runtime_context().current_actor
            self.nodes[node] = actor.remote(roster, self.template, size, self.options)
        return self.nodes[node]

    def pools(self) -> dict[str, Any]:
        return self.nodes


# In a Ray worker: its node's pool, for the fleet that it has served last.
_pool_here: dict[Any, Any] = {}


def _run_batch(roster: Any, name: str, jobs: list[Job | str], start_timeout: float) -> list[Result]:
    if roster not in _pool_here:
        _pool_here.clear()
        node = ray.get_runtime_context().get_node_id()
        _pool_here[roster] = _wait(roster.pool_on.remote(node))
    pool = _pool_here[roster]
    # While an actor restarts, Ray fails any call that it may not repeat. That would use up the
    # retries of a batch which has not run.
    ping = pool.ping.options(max_task_retries=-1, concurrency_group="ping").remote()
    try:
        _wait(ping, start_timeout)
    except futures.TimeoutError:
        raise _unfit(f"its pool's process did not start in {start_timeout:g} s") from None
    return list(_wait(pool.run.remote(name, jobs)))


def _wait(call: Any, timeout: float | None = None) -> Any:
    """In `ray.get` a task gives up its CPU, and the node would be sent more than it can run."""
    return call.future().result(timeout)
