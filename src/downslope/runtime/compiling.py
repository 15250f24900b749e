"""The ways that Python becomes machine code here: `kernel`, `jitable` and `generic`, and their variants."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload, register_jitable

from downslope.runtime.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# No "nnan" or "ninf": those flags would compile the checks for missing values away.
OPTIONS = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL, and its code is cached on disk."""
    return _compile(function)


def lean_kernel(function: Function) -> Function:
    """A kernel that, with all it calls, makes no array, and so need not count references to any.

    Counting is atomic, and Numba does not always lift it out of a loop with branches.
    """
    return _compile(function, _nrt=False)


def _compile(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **OPTIONS, **options)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def jitable(function: Function) -> Function:
    """Let kernels call a function. It compiles faster than a kernel, and from Python runs as Python."""
    return _register(function)


def lean(function: Function) -> Function:
    """`jitable`, for a function that allocates nothing: it skips the atomic counting of array references."""
    return _register(function, _nrt=False)


def inlined(function: Function) -> Function:
    """`jitable`, with no call left: passing tuples of arrays costs more than a narrow row does."""
    return _register(function, forceinline=True)


def _register(function: Function, **options: Any) -> Function:
    return cast(Function, register_jitable(no_cfunc_wrapper=True, **OPTIONS, **options)(function))


def generic(stub: Function) -> Function:
    """Make `stub(part, ...)` compile to the method of the same name on the part's NamedTuple class."""

    @overload(stub, strict=False, jit_options={**OPTIONS, "no_cfunc_wrapper": True, "forceinline": True})
    def resolve(part: Any, *arguments: Any) -> Any:
        return getattr(part.instance_class, stub.__name__)

    return stub
