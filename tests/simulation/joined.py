"""Sites whose routers have joined them, with shorthands for their programs."""

from odsbus._client.core.certified.commits import CommitBatch
from tests.simulation.hosts import connected
from tests.simulation.routers import are_joined
from tests.simulation.sites import build
from tests.simulation.world import World


class Sites:
    def __init__(self, layout="single", settings=None, **cable_options):
        self.world = World(0)
        self.hosts, self.routers, self.cables = build(self.world, layout, settings, **cable_options)
        self.world.run_until(lambda: are_joined(self.hosts.values()), 5)
        self.world.run_for(1)
        for cable in self.cables:
            cable.captures = True

    def client(self, host, name="program"):
        return connected(self.hosts[host], name)

    def subscribe(self, host, pattern, durable=None):
        client, events = self.client(host), []
        client.inbox = client.subscribe(events.append, pattern, durable)
        self.world.run_until(lambda: client.opening.done, 5, step_s=0.0005)
        return client, events

    def watch(self, host, tags=">", within_s=2):
        view = self.client(host).watch(lambda _: None, tags).view
        self.world.run_until(lambda: view.synced, within_s)
        return view

    def certify(self, client, subject, value):
        client.finish(
            client.core.commits.commit(CommitBatch().publish(subject, value, *[None] * 3), 5)
        )


def values(events):
    return [event.value if event.kind != "gap" else "gap" for event in events]


def shown(view):
    return {tag: (one.attributes, one.stale) for tag, one in view.entries.items()}
