"""What the daemon reports to operators' tools.

`status` describes this host. `survey` requests a report from every host, and `survey_reports` and
`subject_report` (with `near_misses`) make this host's. All of them read the other subsystems
through `inspected_subsystems`. `loss` and `lag` measure all the time, and give early warnings.
"""
