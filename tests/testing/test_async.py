import os

import anyio
import pytest

import odsbus
from odsbus.testing import AsyncLocalSite, LocalSite, open_local_site

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


async def test_every_fault(odsbus_async_site):
    site, kinds = odsbus_async_site, []

    async def note(event):
        await anyio.lowlevel.checkpoint()
        kinds.append(getattr(event, "reason", event.kind))

    def taken():
        found, kinds[:] = list(kinds), []
        return found

    async with odsbus.open_bus("sensor") as owner, site.open_bus(host="bravo") as display:
        await owner.domain("FRA").create("WIND", {})
        await display.domain("FRA").watch(callback=note)
        news = await display.subscribe("news")
        await site.settle()
        assert taken() == ["created", "synced"]
        await site.silence(owner)
        assert taken() == ["owner silent"]
        await site.resume(owner)
        assert taken() == ["live"]
        await site.gap("bravo")
        assert taken() == ["data from alpha was lost", "data lost", "live", "synced"]
        await site.partition("alpha")
        assert taken() == ["host silent", "synced"]
        await site.heal()
        assert "live" in taken()
        await site.restart("bravo")
        assert taken() == ["the daemon was lost", "daemon lost", "live", "synced"]
        await site.stop("alpha")
        assert taken() == ["host left", "synced"]
        await site.start("alpha")
        assert "live" in taken()
        await site.drain(news)
        await site.drop_data("bravo")
        await owner.publish("news", 1)
        assert await site.drain(news) == [odsbus.Gap("data from alpha was lost")]


async def test_the_threaded_site_refuses_to_block_an_async_client(site):
    async with odsbus.open_bus():
        with pytest.raises(RuntimeError, match="odsbus_async_site"):
            site.settle()


@pytest.mark.slow
async def test_a_cancelled_block_leaves_nothing_behind():
    with anyio.CancelScope() as scope:
        async with open_local_site(["only"]) as site, site.open_bus() as bus:
            assert (await bus.status())["host"] == "only"
            scope.cancel()
            await site.settle()
    assert scope.cancelled_caught
    assert not os.path.exists(os.path.dirname(os.path.dirname(site.socket())))


def test_both_sites_have_the_same_methods():
    threaded, other = ({n for n in dir(one) if n[0] != "_"} for one in (LocalSite, AsyncLocalSite))
    assert threaded ^ other == {"connect", "open_bus"}
