"""`--full` runs load tests at full size; `--no-skips` fails a test that lacks a program."""

import shutil

import pytest


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run load tests at full size")
    parser.addoption("--no-skips", action="store_true", help="treat a skip as a failure")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--full"):
        for item in items:
            if item.get_closest_marker("load"):
                item.add_marker(pytest.mark.timeout(1800))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip(item.config, (yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip(collector.config, (yield))


def _refuse_skip(config, report):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"--no-skips: {report.longrepr}"
    return report


@pytest.fixture
def size(request):
    """`size(small, full)` gives the one that this run uses."""
    return lambda small, full: full if request.config.getoption("--full") else small


def program(*names, install):
    """The path of the first of these programs on PATH. Without any, the test is skipped."""
    found = next(filter(None, map(shutil.which, names)), None)
    return found or pytest.skip(f"{names[0]} is not on PATH; install {install}")
