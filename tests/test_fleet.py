"""A fleet on a real Ray cluster, whose nodes each have their own processes and store."""

import os
import time

import pytest
from support import eventually, thawbox

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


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


def test_every_job_gets_one_right_result_though_a_node_is_killed(cluster):
    from thawbox.fleet import Fleet

    doomed, results, taken = cluster.add("second"), [], []

    def jobs():
        for n in range(5000):
            taken.append(n)
            yield f"print({n} * {n})"

    with Fleet(cluster.url) as fleet:
        eventually(lambda: list(fleet.map(["pass"] * 8, batch=1)) and len(fleet.stats()) == 2, 240)
        for result in fleet.map(jobs()):
            results.append(result)
            assert len(taken) - len(results) <= 16 * 8
            if len(results) == 2500:
                assert all(node["rewound"] > 16 for node in fleet.stats().values())
                cluster.remove_node(doomed, allow_graceful=False)
    assert [it.stdout for it in results] == [f"{n * n}\n" for n in range(5000)]
    assert [
        len(list((cluster.folder / node / "templates").iterdir())) for node in ("head", "second")
    ] == [1, 1]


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
