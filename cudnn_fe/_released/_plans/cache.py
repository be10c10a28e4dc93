"""Where pickles of release 0.1.0 find what `cache.stats` returns."""

from cudnn_fe._compile.cache import CacheStats as CacheStats
