"""tests/corba/peer.py, with displays whose references outlive the process."""

import omniORB
from orb_peer import answer_requests
from peer import Display, Peer


class LastingPeer(Peer):
    def _display(self, name):
        if name not in self._servants:
            adapter = self._orb.resolve_initial_references("omniINSPOA")
            self._servants[name] = Display()
            adapter.activate_object_with_id(name.encode(), self._servants[name])
            adapter.the_POAManager.activate()
        return self._servants[name]

    def open_display(self, name):
        self._display(name)


if __name__ == "__main__":
    omniORB.traceLevel(0)
    answer_requests(LastingPeer())
