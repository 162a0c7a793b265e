"""What the daemon reports to operators' tools.

`status` describes this host. `survey` requests a report from every host, and `survey_reports` and
`subject_report` make this host's. All of them read the other subsystems through
`inspected_subsystems`.
"""
