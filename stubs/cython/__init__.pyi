# Cython's pure-Python syntax as mypy should see it: C numbers are numbers, pointers are Any.
import builtins
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

_T = TypeVar("_T")

bint: TypeAlias = bool
int: TypeAlias = builtins.int
uchar: TypeAlias = builtins.int
ushort: TypeAlias = builtins.int
short: TypeAlias = builtins.int
uint: TypeAlias = builtins.int
long: TypeAlias = builtins.int
ulong: TypeAlias = builtins.int
longlong: TypeAlias = builtins.int
ulonglong: TypeAlias = builtins.int
Py_ssize_t: TypeAlias = builtins.int
float: TypeAlias = builtins.float
double: TypeAlias = builtins.float
p_char: TypeAlias = Any
p_const_char: TypeAlias = Any
p_uchar: TypeAlias = Any
p_const_uchar: TypeAlias = Any
p_uint: TypeAlias = Any
p_double: TypeAlias = Any
p_void: TypeAlias = Any
p_Py_ssize_t: TypeAlias = Any
p_const_void: TypeAlias = Any
void: TypeAlias = None
pointer = list
NULL: Any

def cclass(target: _T) -> _T: ...
def cfunc(target: _T) -> _T: ...
def ccall(target: _T) -> _T: ...
def final(target: _T) -> _T: ...
def inline(target: _T) -> _T: ...
def annotation_typing(on: bool) -> Callable[[_T], _T]: ...
def wraparound(on: bool) -> Callable[[_T], _T]: ...
def cast(to: Any, value: Any) -> Any: ...
def address(value: Any) -> Any: ...
def declare(kind: Any, value: Any = ..., *, visibility: str = ...) -> Any: ...
def sizeof(value: Any) -> builtins.int: ...
def no_gc(target: _T) -> _T: ...
def freelist(size: builtins.int) -> Callable[[_T], _T]: ...
def exceptval(*, check: bool) -> Callable[[_T], _T]: ...

nogil: Any
