# This module is on the path only once omniORB has been imported.
from typing import Any

def __getattr__(name: str) -> Any: ...
