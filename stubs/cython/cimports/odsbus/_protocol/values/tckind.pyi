from typing import Any

Tk: Any
