"""Copies of a sandbox draw random numbers of their own, except where a seed was chosen."""

import json

import pytest
from e2b_code_interpreter import Sandbox
from support import thawbox

PYTHON = """
import copy, json, random, sqlite3, ssl, tempfile
import numpy.random as npr

def keep_state(module, get, put):
    state = get()
    module.seed(1)
    put(state)

def draw(*sources):
    return json.dumps([repr(source()) for source in sources])

keep_state(random, random.getstate, random.setstate)
keep_state(npr, npr.get_state, npr.set_state)
database, sequence = sqlite3.connect(":memory:"), npr.SeedSequence()
fresh = [
    random.random, random.Random().random, tempfile.mktemp, lambda: ssl.RAND_bytes(16),
    npr.randn, npr.default_rng().random, npr.RandomState().randn,
    lambda: npr.default_rng(sequence.spawn(1)[0]).random(),
    lambda: database.execute("select random()").fetchone(),
]
restored, given = npr.default_rng(), random.Random()
restored.bit_generator.state = npr.default_rng(5).bit_generator.state
given.setstate(random.Random(5).getstate())
chosen = [
    random.Random(1).random, npr.default_rng(2**100).random, npr.RandomState(3).randn,
    copy.deepcopy(npr.RandomState(4)).rand, restored.random, given.random,
]
draw(*fresh, *chosen)
"""

NODE = """
const { randomBytes, randomInt, randomUUID } = require("crypto"), vm = require("vm");
const context = vm.createContext();
var draw = async () => console.log(JSON.stringify([
  Math.random(), randomUUID(), randomInt(2 ** 47), randomBytes(16).toString("hex"),
  (await require("util").promisify(randomBytes)(16)).toString("hex"),
  vm.runInContext("Math.random()", context), vm.runInNewContext("Math.random()"),
  vm.compileFunction("return Math.random()", [], { parsingContext: vm.createContext() })(),
]));
await draw();
"""


def printed(box, code, **options):
    ran = box.run_code(code, **options)
    assert ran.error is None, ran.error.traceback
    return json.loads("".join(ran.logs.stdout) or "null")


def family(box):
    """The sandbox, two forks, a fork of a fork, and two sandboxes from a snapshot."""
    forks, snapshot = box.fork(count=2), box.create_snapshot().snapshot_id
    return [box, *forks, *forks[0].fork(), *(Sandbox.create(snapshot) for _ in range(2))]


def distinct(boxes, code, **options):
    """For each value that the code prints, how many different ones the sandboxes give."""
    rows = [printed(box, code, **options) for box in boxes]
    return [len(set(values)) for values in zip(*rows, strict=True)]


@pytest.fixture
def box(server, full):
    with Sandbox.create(full) as box:
        yield box


def test_python(box):
    printed(box, PYTHON)
    boxes = family(box)
    assert distinct(boxes, "print(draw(*fresh))") == [len(boxes)] * 9
    assert distinct(boxes, "print(draw(*chosen))") == [1] * 6

    shared = "print(draw(random.random, npr.rand))"
    printed(box, "random.seed(42); npr.seed(42)")
    assert distinct([box, *box.fork()], shared) == [1, 1]
    printed(box, "random.seed(); npr.seed()")
    assert distinct([box, *box.fork()], shared) == [2, 2]


@pytest.mark.parametrize("kind", ["MT19937", "PCG64", "SFC64"])
def test_numpys_shared_generator_may_be_of_any_kind(box, kind):
    code = f"""if 1:
        import numpy.random as npr
        npr.set_bit_generator(npr.{kind}())
        npr.seed(1)
        state, first = npr.get_state(legacy=False), npr.rand()
        npr.set_state(state)
        twin = npr.RandomState(1 if "{kind}" == "MT19937" else npr.{kind}(1))
        print([first, npr.rand(), twin.rand()])"""
    assert len(set(printed(box, code))) == 1
    assert distinct([box, *box.fork()], "print([npr.rand()])") == [1]
    printed(box, "npr.seed()")
    assert distinct([box, *box.fork()], "print([npr.rand()])") == [2]


def test_the_functions_that_seed_can_be_pickled(box):
    code = """if 1:
        import numpy.random as npr, pickle, random
        functions = [random.Random.seed, random.Random.getstate, npr.seed, npr.set_state]
        print(sum(pickle.loads(pickle.dumps(it)) is it for it in functions))"""
    assert printed(box, code) == 4


def test_javascript(box):
    printed(box, NODE, language="js")
    boxes = family(box)
    assert distinct(boxes, "await draw()", language="js") == [len(boxes)] * 8


def test_javascript_in_the_runtime_that_waits(server, tmp_path):
    (tmp_path / "early.js").write_text("exports.random = Math.random; exports.mark = Math.random()")
    copy = f"{tmp_path}/early.js:/opt/early.js"
    thawbox("build", "early", "--runtime", "node", "--copy-in", copy, "--preload", "/opt/early.js")
    early = (
        "const { mark, random } = require('/opt/early.js'); console.log(`[${mark},${random()}]`)"
    )
    with Sandbox.create("early") as box, Sandbox.create("early") as other:
        assert distinct([box, other], early, language="js") == [1, 2]
        printed(box, NODE, language="js")
        boxes = family(box)
        assert distinct(boxes, "await draw()", language="js") == [len(boxes)] * 8
        assert distinct(boxes, early, language="js") == [1, len(boxes)]


def test_a_thread_need_not_wait_for_a_cell(box):
    code = """if 1:
        import os, random, threading
        os.mkfifo("tokens")
        def serve():
            with open("tokens", "w") as tokens: print(random.random(), file=tokens)
        threading.Thread(target=serve).start()"""
    printed(box, code)
    tokens = [it.commands.run("sleep 0.2; cat tokens").stdout for it in box.fork(count=2)]
    assert all(tokens) and tokens[0] != tokens[1]


def test_a_preloaded_modules_seed_is_kept(server, tmp_path):
    (tmp_path / "early.py").write_text("import random\nrandom.seed(42)\nown = random.Random()")
    thawbox("build", "seeded", "--copy-in", ".:.", "--preload", "early", cwd=tmp_path)
    with Sandbox.create("seeded") as box:
        # The second is not the runtime that was waiting.
        contexts = [box.create_code_context(cwd="/sandbox") for _ in range(2)]
        for context in contexts:
            printed(box, "from early import *", context=context)
        boxes = [box, *box.fork()]
        for context in contexts:
            assert distinct(boxes, "print([random.random(), own.random()])", context=context) == [
                1,
                2,
            ]
