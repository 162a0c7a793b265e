"""Reliable multicast: PGM (RFC 3208) with membership and pacing, free of I/O."""
