from tests.soak import EDITOR_COUNT, run_soak

KEYSTROKE_COUNT = 3200


def test_concurrent_editors_share_one_engine_and_each_request_gets_one_valid_response(own_engines):
    result = run_soak(KEYSTROKE_COUNT, use_real_model=False)
    assert result.errors == []
    assert result.engine_count == 1
    assert min(result.suggestion_counts) > KEYSTROKE_COUNT / EDITOR_COUNT / 10
