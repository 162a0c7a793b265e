"""Checks the guarantees on real processes in network namespaces, under seeded faults.

    python -m tests.checker --minutes 60 --seed 1

A round starts a fresh bus (`cluster`) with owners, displays, a standby group, a caller, certified
publishers and a listener (`programs`, `displays`). It applies a schedule of faults (`faults`),
heals everything, and waits for the programs to agree. Then `judge` gives its verdict, from what the
programs logged and from the times of the faults. It never asks a daemon.

In a domain of their own, the same programs write batches (`batch_writers`), watch them
(`batch_displays`) and race to edit objects (`editors`).

The folder of a failed round holds:

    verdict.txt      every violation
    faults.jsonl     each fault, and when each process started, was signalled and ended
    NAME.N.jsonl     the log of the Nth process that ran as NAME
    NAME.N.stderr    its standard error; for a daemon, its log

In every log, `t` is the machine's CLOCK_BOOTTIME. A verdict gives the same times.
"""
