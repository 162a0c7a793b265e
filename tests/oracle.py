"""What displays may show, given what owners did. Shared by the simulation and the real processes.

Each `create` starts a life, numbered in the attribute `life`. Each write raises `n`.
"""

from collections import defaultdict

NEVER = float("inf")


class Truth:
    def __init__(self):
        self.written_at = defaultdict(dict)  # By life, then by n.
        self.over_at = defaultdict(lambda: NEVER)  # When nobody stood behind a life any more.
        self.deleted_tags, self.deleted_lives = set(), set()

    def wrong_since(self, attributes):
        life = attributes["life"]
        return min(self.written_at[life].get(attributes["n"] + 1, NEVER), self.over_at[life])

    def end(self, life, at):
        self.over_at[life] = min(self.over_at[life], at)


class Display:
    """Folds a watch's events as an application would, and checks each as it comes."""

    def __init__(self, name, truth, clock=lambda: 0):
        self.name = name
        self.deleted_at = {}  # By life.
        self._clock = clock
        self.objects = {}  # By tag: attributes, and whether it is stale.
        self.synced, self.missing = False, None
        self.kinds = set()
        self._truth = truth
        self._highest = {}

    def __call__(self, event):
        self.kinds.add(event.kind)
        if event.kind in ("gap", "synced"):
            self.synced, self.missing = event.kind == "synced", getattr(event, "missing", None)
            return
        assert (event.tag in self.objects) != (event.kind == "created"), f"{self.name}: {event}"
        if event.kind == "deleted":
            assert event.tag in self._truth.deleted_tags, f"{self.name}: false deletion {event}"
            self.deleted_at[self.objects.pop(event.tag)[0]["life"]] = self._clock()
            return
        attributes, stale = self.objects.get(event.tag, ({}, False))
        if event.kind == "stale":
            assert not stale, f"{self.name}: {event} again"
            stale = True
        elif event.kind == "changed":
            kept = {name: one for name, one in attributes.items() if name not in event.removed}
            attributes = kept | event.attributes
        else:
            attributes, stale = event.attributes, getattr(event, "stale", False)
        self.objects[event.tag] = (attributes, stale)
        life, n = attributes["life"], attributes["n"]
        assert n >= self._highest.get(life, 0), f"{self.name}: went backwards with {event}"
        self._highest[life] = n

    @property
    def lives(self):
        """Those that it has shown."""
        return self._highest.keys()

    def check_nothing_wrong_is_live(self, wrong_before, objects=None):
        for tag, (attributes, stale) in (self.objects if objects is None else objects).items():
            since = self._truth.wrong_since(attributes)
            assert stale or since >= wrong_before, (
                f"{self.name} shows {tag} {attributes} as live, wrong since {since:.3f}"
            )

    def differences(self, owned, wanted_tags):
        """How it differs from `owned`: by tag, the attributes and whether they are marked stale."""
        found = [] if self.synced and not self.missing else [f"not synced: {self.missing}"]
        for tag in wanted_tags:
            shown = self.objects.get(tag)
            if shown and tag in owned and shown[1] and owned[tag][1]:
                continue
            if shown != owned.get(tag) and not (tag not in owned and shown[1]):
                found.append(f"{tag} is {shown}, not {owned.get(tag)}")
        return [f"{self.name}: {difference}" for difference in found]


class Listener:
    """Checks that each publisher's numbered messages come once, in order, or after a gap."""

    def __init__(self, name):
        self.name = name
        self.last = {}
        self.excused = set()  # The publishers that a gap has come for since their last message.
        self.gaps = 0

    def __call__(self, event):
        if event.kind == "gap":
            self.gaps += 1
            self.excused = set(self.last)
            return
        last = self.last.get(event.publisher)
        if last is not None:
            assert event.value > last, f"{self.name}: {event} after {last}"
            skipped = event.value > last + 1
            assert not skipped or event.publisher in self.excused, (
                f"{self.name}: silent loss {event}"
            )
        self.last[event.publisher] = event.value
        self.excused.discard(event.publisher)

    def is_complete(self, publisher, last):
        return self.last.get(publisher, last) == last or publisher in self.excused
