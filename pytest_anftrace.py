"""pytest's entry point. It stands outside the package, so that a run without the flag imports none of it."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("anftrace").addoption(
        "--anftrace", action="store_true", help="explain each failing test's shapes and types"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("anftrace"):
        from anftrace.integrations.pytest_plugin import Plugin

        config.pluginmanager.register(Plugin(), "anftrace-reports")
