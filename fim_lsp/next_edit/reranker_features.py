"""The reranker's input features.

The feature names are a stored format. A reranker file has its weights by name, and a renamed feature loses its weight
without an error.
"""

import math
import re

from rapidfuzz.distance import Indel

from fim_lsp.engine.protocol import ContinuationScore
from fim_lsp.next_edit.proposers.line_candidates import MAX_ROW_DISTANCE, EditCandidate
from fim_lsp.syntax.imports import IMPORT_PATTERN

RerankerFeatures = dict[str, float]

# Log-probabilities and their differences are clamped to this magnitude, beyond which they add no information.
MAX_NATS = 12
NATS_PER_FEATURE_UNIT = 4
# These are searched in `TriggerEdit.node_types`.
_DECLARATION_NODE_TYPE = re.compile("declar|definition|assignment|spec")
_CALL_NODE_TYPE = re.compile("call|argument")


def extract_reranker_features(
    candidate: EditCandidate, sibling_candidates: list[EditCandidate], scores: list[ContinuationScore]
) -> RerankerFeatures:
    """Return the features of `candidate`.

    `sibling_candidates` are all the rule candidates of its trigger edit. `scores` answer `build_score_request`.
    """
    features = _extract_syntax_features(candidate, sibling_candidates) | _extract_model_features(*scores)
    return {name: float(value) for name, value in features.items()}


def _extract_syntax_features(candidate: EditCandidate, sibling_candidates: list[EditCandidate]) -> RerankerFeatures:
    trigger, snapshot, matches = candidate.trigger, candidate.snapshot, candidate.matches
    is_from_rule = bool(matches)
    rule = matches[0].rule if matches else trigger.rules[0]
    old_text = "".join(rule.old_tokens)
    new_text = "".join(rule.new_tokens)
    left_context_count = max((match.left_context_count for match in matches), default=0)
    right_context_count = max((match.right_context_count for match in matches), default=0)
    is_derived = all(match.is_derived for match in matches)

    is_same_document = snapshot is trigger.snapshot
    is_same_function = trigger.is_in_same_function(snapshot, candidate.row)
    is_import = bool(IMPORT_PATTERN.match(trigger.change.new_line))
    is_parameter = "parameter" in trigger.node_types
    is_call = bool(_CALL_NODE_TYPE.search(trigger.node_types))
    is_declaration = bool(_DECLARATION_NODE_TYPE.search(trigger.node_types)) and not is_call

    document_siblings = [sibling for sibling in sibling_candidates if sibling.snapshot is snapshot]
    siblings_above_count = sum(sibling.row < trigger.row for sibling in document_siblings) if is_same_document else 0
    # Counted in the current text, which includes the edited line.
    new_text_count = len(re.findall(rf"(?<!\w){re.escape(new_text)}(?!\w)", snapshot.text)) if new_text.strip() else 0
    return {
        "bias": 1,
        "by rule": is_from_rule,
        "derived name": is_from_rule and is_derived,
        "complete": candidate.applies_all_rules,
        "several rules": len(trigger.rules) > 1,
        "rename": is_from_rule and rule.is_rename,
        "inserts": not old_text,
        "deletes": not new_text,
        "number": old_text[:1].isdigit(),
        "old length": math.log1p(len(old_text)) if is_from_rule else 0,
        "new length": math.log1p(len(new_text)) if is_from_rule else 0,
        "fits left": math.log1p(left_context_count),
        "fits right": math.log1p(right_context_count),
        "likeness": Indel.normalized_similarity(trigger.change.old_line.strip(), candidate.old_line.strip()),
        "same line": trigger.change.old_line.strip() == candidate.old_line.strip(),
        "same kind": candidate.text_kind == trigger.text_kind,
        "in prose": candidate.text_kind == "prose",
        "cause in prose": trigger.text_kind == "prose",
        "cause in string": trigger.text_kind == "string",
        "cause in import": is_import,
        "both imports": is_import and bool(IMPORT_PATTERN.match(candidate.old_line)),
        "same function": is_same_function,
        "parameter, inside": is_from_rule and is_parameter and is_same_function,
        "parameter, outside": is_from_rule and is_parameter and not is_same_function,
        "use of a renamed local": is_from_rule and trigger.renames_local and not is_derived,
        "declared name": is_from_rule and rule.is_rename and is_declaration,
        "left on its line": rule.has_unchanged_occurrence and len(trigger.rules) == 1,
        "distance": math.log1p(min(MAX_ROW_DISTANCE, trigger.get_row_distance(snapshot, candidate.row))),
        "above": is_same_document and candidate.row < trigger.row,
        "places": math.log1p(len(document_siblings)),
        "places above": math.log1p(siblings_above_count),
        "only place": is_from_rule and len(document_siblings) == 1,
        "new text is known": math.log1p(max(0, new_text_count - 1)),
        "several lines": len(candidate.new_lines) > 1,
    }


def _extract_model_features(
    old_score: ContinuationScore, new_score: ContinuationScore, rewrite_score: ContinuationScore
) -> RerankerFeatures:
    log_probability_ratio = new_score.log_probability - old_score.log_probability
    features = {
        "new over old": _normalize_nats(log_probability_ratio),
        "prefers new": log_probability_ratio > 0,
        "old": _normalize_nats(old_score.log_probability),
        "new": _normalize_nats(new_score.log_probability),
        "old, regret": _normalize_nats(old_score.logprob_gap),
        "new, regret": _normalize_nats(new_score.logprob_gap),
        "rewrite": _normalize_nats(rewrite_score.log_probability),
        "rewrite, probability": math.exp(rewrite_score.log_probability),
        "rewrite, regret": _normalize_nats(rewrite_score.logprob_gap),
        "agrees": rewrite_score.logprob_gap == 0,
    }
    for index, value in enumerate(old_score.logit_features + rewrite_score.logit_features):
        features[f"state {index}"] = value
    return features


def _normalize_nats(nats: float) -> float:
    return max(-MAX_NATS, min(MAX_NATS, nats)) / NATS_PER_FEATURE_UNIT
