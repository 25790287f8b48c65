"""Inspect AI's checks of a sandbox, each in a new one of the E2B provider of inspect-sandboxes."""

from collections.abc import AsyncIterator

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from inspect_sandboxes.e2b._e2b import E2BSandboxEnvironment as Provider


@pytest.fixture
async def sandbox_env() -> AsyncIterator[object]:
    await Provider.task_init("check", None)
    environments = await Provider.sample_init("check", None, {})
    yield environments["default"]
    await Provider.sample_cleanup("check", None, environments, False)
