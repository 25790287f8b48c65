"""Which tests run, which are left out, and what is known of those that fail."""

from __future__ import annotations

import re
from typing import NamedTuple

SDK = "E2B's Python SDK"
INTERPRETER = "E2B's code interpreter"
INSPECT = "Inspect AI's sandbox self-check"

# In seconds, for a test that sets no limit of its own.
PATIENCE = 120
SERVER_OPTIONS: list[str] = []
# The outcome of a test that has sent no request to the server.
UNIT = "never talks to a server"


class Part(NamedTuple):
    name: str
    suite: str
    folders: tuple[str, ...]
    # The arguments of the `thawbox` commands that make its templates. `{clients}` is the folder
    # that scripts/install-clients fills.
    preparation: tuple[str, ...] = ("build default",)


class Result(NamedTuple):
    name: str
    # `passed`, `failed`, `skipped`, `left out` or UNIT.
    outcome: str
    reason: str


def sdk_folders(style: str, *subjects: str) -> tuple[str, ...]:
    return tuple(f"tests/{style}/{subject}_{style}" for subject in subjects)


PARTS = [
    Part("sync", SDK, sdk_folders("sync", "api", "sandbox", "secret", "volume")),
    Part("async", SDK, sdk_folders("async", "api", "sandbox", "secret", "volume")),
    Part("git", SDK, ("tests/shared/git",)),
    Part("templates", SDK, sdk_folders("sync", "template") + sdk_folders("async", "template")),
    Part(
        "interpreter",
        INTERPRETER,
        ("tests/sync", "tests/async", "tests/charts", "tests/images"),
        (
            "build code-interpreter-v1 --with node --with-package python3-ipython"
            " --with-package python3-pandas --with-package python3-matplotlib"
            # Debian's Node is too old to run TypeScript by itself.
            " --copy-in {clients}/node_modules/typescript:/node_modules/typescript",
        ),
    ),
    Part("inspect", INSPECT, ("inspect_check.py",)),
]

# Each key here and in CAUSES is searched for in a test's name, which starts with its file.
LEFT_OUT = {
    r"test_internet_access\.py": "reaches a host on the internet",
    r"test_network\.py::test_(allow_specific|deny_|allow_takes|update_network)": (
        "reaches a host on the internet"
    ),
    r"test_firewall_transform": "needs a template that only E2B's own service has",
    r"env_vars/test_(r|java)\.py|::test_((r|java)_kernel|cwd_(r|java)$)": "runs cells in R or Java",
}

CAUSES = {
    r"_systemd\.py": (
        "It looks in the guest for E2B's own Jupyter and web server, which Thawbox does not have"
    ),
    "test_allow_public_traffic_true": "No port is public, so a request for one is refused",
    "test_connect_normalizes_unset_tokens": (
        "It mocks a function that this client no longer calls, and so asks for a made-up sandbox"
    ),
    "test_run_command_as_user_that_does_not_exist": (
        "The build fails, and names the step and the user, but not in the words of E2B's service"
    ),
    "test_list_with_depth": "The suite itself always skips it",
    "test_exec_as_nonexistent_user": (
        "E2B's protocol refuses an unknown user, and the provider does not catch that exception"
    ),
    "test_exec_permission_error": "The provider never raises `PermissionError` for the status 126",
    r"::test_(read|write)_file_as_user": "The provider's calls for files take no `user`",
    r"::test_read_file_not_allowed|_file_without_permissions": (
        "The provider reads and writes files as root, whom no mode keeps out"
    ),
}


def look_up(table: dict[str, str], name: str) -> str | None:
    return next((text for pattern, text in table.items() if re.search(pattern, name)), None)
