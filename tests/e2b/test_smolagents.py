"""What smolagents' `E2BExecutor` relies on. It sends cells like these, and reads these fields."""

import base64

import pytest
from e2b_code_interpreter import Sandbox
from support.cells import offer_wheel, printed, run


@pytest.mark.parametrize("template", ["default", "notebook"])
def test_an_executor_sets_up_and_gets_its_answer(server, notebook, template):
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/tmp/wheels"}
    with Sandbox.create(template, envs=offline) as box:
        offer_wheel(box, "helper")
        assert "Successfully installed helper" in printed(box, "!pip install helper")
        # An agent's variables arrive through `locals`.
        run(box, "given = {'n': 2}\nlocals().update(given)")
        assert run(box, "import helper\n[helper.ANSWER, n]").results[0].json == [42, 2]

        # The answer is the text of an exception that `except Exception` does not catch.
        run(box, "class FinalAnswerException(BaseException):\n    def __init__(self, it): pass")
        answer = "safe:" + "'\"é\\n" * 9999
        ended = box.run_code(f"print('log')\nraise FinalAnswerException({answer!r})")
        assert (ended.error.name, ended.error.value) == ("FinalAnswerException", answer)
        assert ended.logs.stdout == ["log\n"]


def test_a_step_gives_the_first_form_that_is_set_of_its_main_result(server, notebook):
    with Sandbox.create(notebook) as box:
        [plain] = run(box, "6 * 7").results
        assert plain.is_main_result and (plain.json, plain.data, plain.html) == (None,) * 3
        [image] = run(box, "import PIL.Image; PIL.Image.new('RGB', (2, 2))").results
        assert image.is_main_result and base64.b64decode(image.png).startswith(b"\x89PNG")
