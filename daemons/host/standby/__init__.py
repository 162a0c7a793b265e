"""Hot standby. `groups` elects the active member of each group, `quorum` decides whether it may act
while hosts are out of reach, and `takeover_checks` finds what a successor has missed."""
