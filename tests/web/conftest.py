"""A real cluster from `drover run`, and Debian's Chromium."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

TOP = Path(__file__).parents[2]
PROGRAM = TOP / os.environ.get("DROVER", "target/debug/drover")
expect.set_options(timeout=30_000)


class Cluster:
    def __init__(self, folder, specs):
        self.folder = folder
        self.command = [PROGRAM, "--dir", folder / "state"]
        self.log = folder / "run.log"
        with self.log.open("w") as log:
            run = [*self.command, "run", specs, "--hosts", "3"]
            self.process = subprocess.Popen(run, stdout=log, stderr=log)

    def wait_for(self, pattern):
        for _ in range(600):
            if found := re.search(pattern, self.log.read_text()):
                return found[0]
            time.sleep(0.1)
        raise TimeoutError(self.log.read_text())

    def __call__(self, *words, text=None):
        done = subprocess.run(
            [*self.command, "--json", *words], input=text, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)


@pytest.fixture
def cluster(tmp_path):
    it = Cluster(tmp_path, Path(__file__).with_name("specs.yaml"))
    try:
        it.wait_for("db is up on h1")
        yield it
    finally:
        it.process.send_signal(signal.SIGINT)
        it.process.wait()


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium")


@pytest.fixture
def page(browser):
    context = browser.new_context(viewport={"width": 1200, "height": 700}, ignore_https_errors=True)
    it, errors = context.new_page(), []
    it.on("pageerror", lambda error: errors.append(error))
    yield it
    context.close()
    assert errors == []
