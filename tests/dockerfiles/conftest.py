import re

import pytest
from support import thawbox


class Project:
    """A context, with the template that is built of it."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def write(self, **files):
        """A key's `__` stands for a slash."""
        for name, content in files.items():
            path = self.folder / name.replace("__", "/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)

    def build(self, text, *options, status=0, env=None):
        """The result has `ran`: the numbers of the steps that were not cached."""
        self.write(Dockerfile=text)
        words = ["build", "built", ".", "--runtime", "none", *options]
        done = thawbox(*words, cwd=self.folder, status=status, env=env)
        steps = re.findall(r"^thawbox: \[(\d+)/\d+\] (.*)", done.err, re.MULTILINE)
        done.ran = [int(number) for number, title in steps if not title.endswith("(cached)")]
        return done

    def shell(self, script):
        return thawbox("run", "-T", "built", "--", "sh", "-c", script).out


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "context")
