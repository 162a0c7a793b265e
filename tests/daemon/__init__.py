"""Tests of the real daemon process: its command, configuration, access rules and files."""
