"""Fuzzing. Each of the `targets` feeds one parser or protocol with seeds that `mutation` has
changed."""
