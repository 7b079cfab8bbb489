"""Debian's Chromium, and one sandbox for each file of tests.

The tests of a file share its cluster, so each makes the services that it changes. The file may
give keys of the Cluster spec as `CLUSTER`.
"""

import contextlib

import pytest
from clusters import Sandbox
from playwright.sync_api import expect, sync_playwright
from tab import Tab

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, request):
    sandbox = Sandbox(tmp_path_factory.mktemp("sandbox"))
    try:
        sandbox.wait_for("db is up on h1")
        sandbox.configure(**getattr(request.module, "CLUSTER", {}))
        yield sandbox
    finally:
        sandbox.close()


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium")


@contextlib.contextmanager
def window(browser):
    """Opens tabs that are not signed in. An error in a script of theirs is a failure."""
    context = browser.new_context(viewport={"width": 1200, "height": 700}, ignore_https_errors=True)
    errors = []
    context.on("weberror", lambda error: errors.append(error.error))
    yield lambda: Tab(context.new_page())
    context.close()
    assert errors == []


@pytest.fixture
def new_tab(browser):
    with window(browser) as open_tab:
        yield open_tab


@pytest.fixture(scope="module")
def shared_tab(cluster, browser):
    with window(browser) as open_tab:
        opened = open_tab()
        opened.sign_in(cluster("ui")["local"])
        yield opened


@pytest.fixture
def tab(shared_tab):
    """The admin's tab, at the overview. It is shared, as a new one takes a second to open."""
    shared_tab.page.evaluate("async () => (await import('/ui/dialog.js')).closeDialog()")
    shared_tab.go("")
    return shared_tab
