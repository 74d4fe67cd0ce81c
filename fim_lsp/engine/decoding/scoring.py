"""Teacher-forced scoring: the logprob of given continuations, and features of the hidden state after each."""

import math
from os.path import commonprefix

import numpy as np

from fim_lsp.engine.backends.interface import Logprobs
from fim_lsp.engine.decoding.interface import EngineOutputStream, LogprobsProvider, StepGenerator
from fim_lsp.engine.protocol import ContinuationScore, FinishEvent, FinishReason, ScoreRequest
from fim_lsp.models.tokenizer import ModelTokenizer

LOGIT_FEATURE_COUNT = 96


def score_continuations(
    provider: LogprobsProvider, tokenizer: ModelTokenizer, request: ScoreRequest
) -> EngineOutputStream:
    """Yield a score for each continuation, up to the first one that does not fit in `max_model_len`."""
    prompt_tokens = provider.select_prompt([tokenizer.encode_prompt(request.prompt)])
    scorers = []
    for context_text, scored_text in request.continuations:
        continuation_tokens = tokenizer.encode(context_text + scored_text)
        tokens = prompt_tokens + continuation_tokens
        if len(tokens) >= provider.max_model_len:
            break
        # A token that spans both texts is scored.
        context_token_count = len(commonprefix([tokenizer.encode(context_text), continuation_tokens]))
        scorers.append(_score_tokens(provider, tokens, len(prompt_tokens) + context_token_count))
    scores = yield from _gather_scores(scorers)
    yield from scores
    yield FinishEvent(FinishReason.STOP)


def _gather_scores(scorers: list[StepGenerator[ContinuationScore]]) -> StepGenerator[list[ContinuationScore]]:
    """Run `scorers` concurrently, so that they share forward passes."""
    score_by_index: dict[int, ContinuationScore] = {}
    while True:
        forward_requests = []
        for index, scorer in enumerate(scorers):
            if index not in score_by_index:
                try:
                    pending_step = next(scorer)
                    forward_requests += pending_step or []
                except StopIteration as stop:
                    score_by_index[index] = stop.value
        if len(score_by_index) == len(scorers):
            return [score_by_index[index] for index in range(len(scorers))]
        yield forward_requests


def _score_tokens(
    provider: LogprobsProvider, tokens: list[int], start_position: int
) -> StepGenerator[ContinuationScore]:
    """Score `tokens[start_position:]`. They are passed as the lookahead, so one forward pass scores several."""
    total_logprob = 0.0
    total_argmax_logprob = 0.0
    for position in range(start_position, len(tokens)):
        prediction = yield from provider.predict_next_token(tokens[:position], tokens[position:])
        total_logprob += float(prediction.logprobs[tokens[position]])
        total_argmax_logprob += float(prediction.logprobs[prediction.token_id])
    last_prediction = yield from provider.predict_next_token(tokens, [])
    return ContinuationScore(
        log_probability=total_logprob,
        logprob_gap=total_argmax_logprob - total_logprob,
        logit_features=_compute_logit_features(last_prediction.logprobs),
    )


def _compute_logit_features(logprobs: Logprobs) -> tuple[float, ...]:
    """Return the centered logprobs of LOGIT_FEATURE_COUNT fixed tokens: a projection of the last hidden state.

    The hidden state itself is in a different basis in each backend. This projection is the same in all of them.
    """
    token_ids = np.linspace(0, len(logprobs) // 4, LOGIT_FEATURE_COUNT).astype(int)
    features = logprobs[token_ids]
    return tuple(np.round((features - features.mean()) / math.sqrt(LOGIT_FEATURE_COUNT), 3).tolist())
