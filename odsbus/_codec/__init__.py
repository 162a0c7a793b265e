"""Values, records and frames as bytes. docs/wire.md describes the formats."""
