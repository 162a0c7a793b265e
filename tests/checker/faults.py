"""Applies the faults of a plan to a cluster. They may overlap, also on one host or process."""

import contextlib
import dataclasses
import time

from tests.checker.journal import now
from tests.checker.plan import NETWORK_FAULTS
from tests.namespaces import plug_in

HEAVY_LOSS_PERCENT = 30
LARGE_MESSAGE_S = 5  # The time that it needs to cross a slow link.


class Faults:
    def __init__(self, plan, cluster):
        self._plan, self._cluster = plan, cluster
        self._network_faults = []
        self._loss_percent = plan.loss_percent
        self._settings = {}  # What was last applied, by host and kind of setting.

    def run(self):
        """Returns when the last fault has healed."""
        steps = []
        for fault in self._plan.faults:
            undo = contextlib.ExitStack()
            steps += [(fault.at, self._begin, fault, undo)]
            steps += [(fault.at + fault.seconds, self._heal, fault, undo)]
        self._configure_network()
        began_at = now()
        for at, step, fault, undo in sorted(steps, key=lambda step: step[0]):
            while (left := began_at + at - now()) > 0:
                time.sleep(min(left, 0.05))
                self._cluster.reap()
            step(fault, undo)
        self._loss_percent = 0
        self._configure_network()

    def _begin(self, fault, undo):
        slots, host = self._cluster.slots, fault.hosts[0]
        self._cluster.journal.log("fault", **dataclasses.asdict(fault))
        if fault.kind in NETWORK_FAULTS:
            self._disturb_network(fault, undo)
        elif fault.kind == "machine death":
            # The cable goes first, so that the daemon cannot report the deaths of its clients.
            self._disturb_network(dataclasses.replace(fault, kind="unplug"), undo)
            for slot in slots.values():
                if slot.host == host:
                    self._strike("kill", slot, undo, host)
        else:
            action, victim = fault.kind.split()
            self._strike(action, slots[host if victim == "daemon" else fault.program], undo, host)

    def _heal(self, fault, undo):
        undo.close()
        self._cluster.journal.log("heal", **dataclasses.asdict(fault))

    def _strike(self, action, slot, undo, next_host):
        if slot.is_down or not slot.popen:
            return
        if action == "stop":
            if not slot.is_stopped:
                slot.stop()
                undo.callback(self._resume, slot, slot.popen)
            return
        if action == "kill":
            slot.kill()
        else:
            slot.terminate()
        if slot.role in ("owner", "listener"):  # Objects and durable names can change hosts.
            slot.host = next_host
        undo.callback(slot.start)

    def _resume(self, slot, popen):
        if slot.popen is popen:
            slot.resume()

    def _disturb_network(self, fault, undo):
        if fault.kind == "slow link":
            self._slow_down_an_owner(fault, undo)
        else:
            self._add_network_fault(fault, undo)

    def _slow_down_an_owner(self, fault, undo):
        owners = [slot for slot in self._cluster.programs() if slot.role == "owner"]
        owner = next((slot for slot in owners if slot.host in fault.hosts), owners[0])
        self._add_network_fault(dataclasses.replace(fault, hosts=(owner.host,)), undo)
        owner.tell(LARGE_MESSAGE_S * self._plan.slow_link_kbit * 1000 // 8)

    def _add_network_fault(self, fault, undo):
        if not self._network_faults:
            self._cluster.journal.log("network faulty")
        self._network_faults.append(fault)
        self._configure_network()
        undo.callback(self._remove_network_fault, fault)

    def _remove_network_fault(self, fault):
        self._network_faults.remove(fault)
        self._configure_network()
        if not self._network_faults:
            self._cluster.journal.log("network whole")

    def _configure_network(self):
        nodes = self._cluster.nodes
        for host, node in nodes.items():
            kinds = {fault.kind for fault in self._network_faults if fault.hosts[0] == host}
            unheard = [other for other in nodes if self._is_cut(other, host)]
            loss_percent = HEAVY_LOSS_PERCENT if "loss" in kinds else self._loss_percent
            if self._changes(host, "filter", (unheard, loss_percent)):
                node.filter([nodes[other] for other in unheard], loss_percent)
            if self._changes(host, "slow", "slow link" in kinds):
                kbit = self._plan.slow_link_kbit if "slow link" in kinds else None
                node.limit_rate(kbit, self._plan.slow_link_queue_ms)
            if self._changes(host, "unplugged", "unplug" in kinds):
                if "unplug" in kinds:
                    node.unplug()
                else:
                    plug_in([node])

    def _is_cut(self, sender, receiver):
        return any(
            (sender in fault.hosts) != (receiver in fault.hosts)
            and (fault.kind == "partition" or sender in fault.hosts)
            for fault in self._network_faults
            if fault.kind.endswith("partition")
        )

    def _changes(self, host, setting, value):
        old, self._settings[host, setting] = self._settings.get((host, setting), False), value
        return old != value
