"""Numba's on-disk cache of machine code, adapted so that any failure only causes recompilation."""

import pickle
import zlib
from contextlib import suppress
from typing import Any

from numba.core.caching import (
    CompileResultCacheImpl,
    FunctionCache,
    IndexDataCacheFile,
    NullCache,
    UserProvidedCacheLocator,
    UserWideCacheLocator,
)

from ...jit.compiler import Function

# Not the package's __pycache__ directories: pip does not uninstall Numba's files, and the remaining
# directory is a namespace package that shadows an editable installation.
_LOCATORS = (UserProvidedCacheLocator, UserWideCacheLocator)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Cache files whose entries store a checksum and their own key.

    LLVM would run corrupt code or crash on it, hence the checksum. A failed write can leave the
    index pointing at the code for another signature, hence the key.
    """

    def save(self, key: Any, data: Any) -> None:
        contents = self._dump((key, data))
        super().save(key, (zlib.crc32(contents), contents))

    def load(self, key: Any) -> Any:
        """Return the entry for `key`, or None if it is absent, corrupt or has another key."""
        with suppress(Exception):  # unpickling corrupt bytes can raise anything
            checksum, contents = super().load(key)
            if checksum == zlib.crc32(contents):
                saved_key, data = pickle.loads(contents)
                return data if saved_key == key else None
        return None

    def _load_index(self) -> dict[Any, str]:
        """Return the index, or an empty one if it is unreadable."""
        with suppress(Exception):
            return dict(super()._load_index())
        return {}


class _WritableCache(FunctionCache):
    """The cache in the first writable directory of `_LOCATORS`. It raises if there is none."""

    class _impl_class(CompileResultCacheImpl):
        """Restricts the cache directories to `_LOCATORS`."""

        _locator_classes = _LOCATORS

    def __init__(self, function: Function):
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedCacheFile(self.cache_path, self._impl.filename_base, stamp)


class _PrimaryCache(_WritableCache):
    """The cache in the preferred directory, even if that is read-only.

    It may be, for example, in a container image that another user built.
    """

    class _impl_class(CompileResultCacheImpl):
        """Uses `_LOCATORS` without their check for write access."""

        _locator_classes = tuple(
            type(locator.__name__, (locator,), {"ensure_cache_path": lambda self: None})
            for locator in _LOCATORS
        )


class KernelCache(NullCache):
    """Loads from the primary cache and then the writable one, and saves to the writable one."""

    def __init__(self, function: Function):
        self._caches: list[FunctionCache] = []
        with suppress(RuntimeError):
            self._caches.append(_PrimaryCache(function))
            self._caches.append(_WritableCache(function))

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached code for `signature`, or None.

        Numba's implementation would first import all its lowering modules, which takes 0.2 s.
        """
        overloads = (cache._load_overload(signature, context) for cache in self._caches)
        return next(filter(None, overloads), None)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        for cache in self._caches[1:]:
            with suppress(OSError):  # such as a full disk
                cache.save_overload(signature, compiled)
