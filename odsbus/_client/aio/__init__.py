"""The async client, for trio and asyncio.

`bus` has `open_bus()`, `AsyncBus` and `AsyncDomain`, and `handles` has the objects that they
return. Both wait through the `AsyncDriver` in `driver`, which runs the core in two tasks.
`task_group` holds those tasks.
"""
