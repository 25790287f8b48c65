"""A fleet on a real Ray cluster, whose nodes each have their own processes and store."""

import itertools
import os
import time

import pytest
from support import eventually, thawbox

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
# Ray lowers its workers' priority, and they would starve beside the other tests.
os.environ.update(RAY_worker_niceness="0")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    import ray
    from ray.cluster_utils import Cluster

    folder = tmp_path_factory.mktemp("fleet")
    thawbox("push", "default", f"file://{folder}/bucket/default")
    cluster = Cluster()

    def add(name, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("THAWBOX_HOME", str(folder / name))
            return cluster.add_node(
                num_cpus=1, object_store_memory=80 << 20, node_ip_address="127.0.0.1", **options
            )

    add("head", include_dashboard=False)
    ray.init(cluster.address, log_to_driver=False)
    cluster.add, cluster.url, cluster.folder = add, f"file://{folder}/bucket/default", folder
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def all_have_run(fleet, nodes: int, jobs: int) -> bool:
    """Ray can take an idle node for a busy one for seconds, so no number of jobs ensures this."""
    return sum(it.get("rewound", 0) > jobs for it in fleet.stats().values()) == nodes


def test_every_job_gets_one_right_result_though_a_node_is_killed(cluster):
    from thawbox.fleet import Fleet

    doomed, results, taken, end = cluster.add("second"), [], [], None

    def jobs():
        for n in itertools.takewhile(lambda n: n != end, itertools.count()):
            taken.append(n)
            yield f"print({n} * {n})"

    deadline = time.monotonic() + 240
    with Fleet(cluster.url) as fleet:
        for result in fleet.map(jobs()):
            results.append(result)
            assert len(taken) - len(results) <= 16 * 8
            if end is None and len(results) % 256 == 0:
                assert time.monotonic() < deadline, fleet.stats()
                if all_have_run(fleet, nodes=2, jobs=500):
                    cluster.remove_node(doomed, allow_graceful=False)
                    end = len(taken) + 2000
    assert [it.stdout for it in results] == [f"{n * n}\n" for n in range(end)]
    assert [
        len(list((cluster.folder / node / "templates").iterdir())) for node in ("head", "second")
    ] == [1, 1]


def test_a_late_node_takes_no_other_template_and_shares_the_rates(cluster):
    from thawbox import Error, Job, Tool
    from thawbox.fleet import Fleet

    url = cluster.url + "-moving"
    thawbox("push", "default", url)
    thawbox("run", "--snapshot", "newer", "touch", "/newer")
    with Fleet(url) as fleet:
        old = [Job(command=["test", "!", "-e", "/newer"])] * 8
        assert [it.exit_code for it in fleet.map(old)] == [0] * 8
        thawbox("push", "newer", url)
        late = cluster.add("late")
        with pytest.raises(Error, match="has changed since the fleet first pulled it"):
            eventually(lambda: any(it.exit_code for it in fleet.map(old, batch=1)), 240)

    def rare():
        return "done"

    results = []
    with Fleet(url, tools=[Tool(rare, rate="5/h")]) as fleet:

        def call_more():
            results.extend(fleet.map([Job(command=["call-tool", "rare"])] * 32, batch=1))
            return all_have_run(fleet, nodes=2, jobs=5)

        eventually(call_more, 240)
    cluster.remove_node(late, allow_graceful=False)
    refused = [it for it in results if "done" not in it.stdout]
    assert len(results) - len(refused) == 5
    assert all("rate of 5/h is used up" in it.stderr for it in refused)


@pytest.mark.parametrize("retries, calls, outcome", [(None, 1, "error"), (1, 2, "exited")])
def test_jobs_with_tools_are_retried_only_if_asked(cluster, tmp_path, retries, calls, outcome):
    from thawbox import Job
    from thawbox.fleet import Fleet

    class Log:
        def __init__(self):
            self.path = tmp_path / "calls"

        def __setstate__(self, state):
            vars(self).update(state)
            if self.path.exists():
                # The pool's next process is slow to start, as on a busy node.
                time.sleep(3)

    log = Log()

    def act():
        with open(log.path, "a") as file:
            is_first = file.tell() == 0
            file.write("x")
        if is_first:
            # The pool's process dies after the tool has acted.
            os.kill(os.getpid(), 9)
            time.sleep(60)

    with Fleet(cluster.url, tools=[act], retries=retries) as fleet:
        result, *later = fleet.map([Job(command=["call-tool", "act"]), *["print(1)"] * 8], batch=1)
    assert (result.outcome, log.path.read_text()) == (outcome, "x" * calls)
    # These waited for the pool to come back.
    assert [it.stdout for it in later] == ["1\n"] * 8


@pytest.mark.parametrize("mode", ["ro", "overlay", "rw"])
def test_jobs_that_write_to_the_host_are_not_retried(cluster, tmp_path, mode):
    from thawbox import Volume
    from thawbox.fleet import Fleet

    with Fleet(cluster.url, volumes=iter([Volume(tmp_path, "/data", mode)])) as fleet:
        assert (fleet.retries == 0) == (mode == "rw")


def test_the_rest_of_an_abandoned_map_does_not_run(cluster):
    from thawbox.fleet import Fleet

    with Fleet(cluster.url) as fleet:
        results = fleet.map(["pass"] * 100 + ["import time; time.sleep(1)"] * 300, batch=100)
        next(results)
        results.close()
        assert [it.stdout for it in fleet.map(["print(1)"])] == ["1\n"]
        assert sum(it["rewound"] for it in fleet.stats().values()) < 200


def test_a_pool_whose_process_never_starts_ends_the_map(cluster):
    from thawbox import Error
    from thawbox.fleet import Fleet

    class Fatal:
        def __init__(self):
            self.copies = 0

        def __setstate__(self, state):
            # The first copy is the roster's, and the second a pool's.
            self.copies = state["copies"] + 1
            if self.copies == 2:
                os._exit(1)

    fatal = Fatal()

    def act():
        return fatal.copies

    with Fleet(cluster.url, tools=[act], start_timeout=3) as fleet:
        with pytest.raises(Error, match="its pool's process did not start in 3 s"):
            list(fleet.map(["print(1)"]))
