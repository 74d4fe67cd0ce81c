from fim_lsp.common.bounded_cache import BoundedCache


def test_first_inserted_entry_is_evicted_when_the_cache_is_full():
    cache = BoundedCache(2)
    cache["a"] = 1
    cache["b"] = 2
    cache["b"] = 3
    assert cache.get("a") == 1
    cache["c"] = 4
    assert [cache.get(key) for key in "abc"] == [None, 3, 4]
