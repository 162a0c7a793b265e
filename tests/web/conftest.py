import pytest

from tests import needs
from tests.browsers import chromium
from tests.processes import PATIENCE_S
from tests.web.rig import Page


@pytest.fixture(autouse=True)
def extra():
    needs.module("hypercorn")


@pytest.fixture
def calm_host(site):
    """With a lease so long that a busy machine causes no gap."""
    return site.daemon("alpha", discovery_s=0, lease_s=60).start()


# Playwright keeps an event loop running, so it must end before another module's tests begin.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        needs.module("playwright.sync_api").expect.set_options(timeout=PATIENCE_S * 1000)
        yield running


@pytest.fixture
def open_page(browser, site):
    """No page may raise an error, or ask for anything from elsewhere."""
    context, faults = browser.new_context(viewport={"width": 1500, "height": 900}), []
    context.set_default_timeout(PATIENCE_S * 1000)
    context.on("weberror", lambda fault: faults.append(fault.error.stack or fault.error.message))
    context.on("request", lambda one: "//127.0.0.1:" in one.url or faults.append(one.url))

    def open_at(url):
        page = context.new_page()
        page.goto(url)
        return page

    open_at.faults = faults
    yield open_at
    context.close()
    assert faults == []


@pytest.fixture
def connect(open_page):
    return lambda gateway, **options: Page(open_page(f"{gateway.url}odsbus.d.ts"), **options)
