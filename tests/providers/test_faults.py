import time
from email.utils import formatdate

import orjson
import pytest

from causalsweep.providers.faults import classify, classify_embedded


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


def judged(status, body, headers=None):
    return classify(status, headers or {}, body if isinstance(body, bytes) else orjson.dumps(body))


def gemini_quota(quota_id):
    details = [{"violations": [{"quotaId": quota_id}]}, {"retryDelay": "36s"}]
    return [error("You exceeded your current quota.", code=429, details=details)]


def too_large(requested):
    words = f"Request too large for m on tokens per min (TPM): Limit 30000, Requested {requested}."
    return error(words, code="rate_limit_exceeded")


GROQS_CUT_OFF = "max completion tokens reached before generating a valid document"
SPENT = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
)
ROWS = {
    "stop_provider": [
        *[(429, error(code=code)) for code in SPENT],
        (429, error(type="insufficient_quota")),
        (429, error(details={"error_code": "enforced_spend_limit_reached"})),
        (429, error(details={"error_code": "contract_spend_limit_reached"})),
        (400, error("Your credit balance is too low to access the API.")),
        (400, error("You have reached your specified API usage limits.")),
        (402, error("Insufficient Balance")),
        (429, [error("Your prepayment credits are depleted.", code=429)]),
        (429, error("Insufficient balance. Please top up.")),
        (400, {"code": "invalid-argument", "error": "Incorrect API key provided."}),
        (429, [error("Your project has exceeded its monthly spending cap.")]),
        (403, error("Key limit exceeded")),
        (403, error("Budget limit reached")),
        (400, [error(details=[{"reason": "API_KEY_INVALID"}])]),
        *[(status, b"") for status in (301, 307, 401, 407)],
    ],
    "stop_model": [
        (404, error("The model `m` does not exist", code="model_not_found")),
        (404, error("model: m", type="not_found_error")),
        (404, error(code="DeploymentNotFound")),
        (404, {"error": "model 'm' not found"}),
        (404, b"404 page not found"),
        (403, error("You are not allowed to request logprobs from this model")),
        (403, error("That model is not available in your country.", code=403)),
        (400, error("Too many.", param="top_logprobs")),
        (400, {"code": 400, "message": "this model not support json schemas"}),
        (429, error("Rate limit reached on tokens per day (TPD)", code="rate_limit_exceeded")),
        (403, error("Project p does not have access to model `m`")),
        (400, error("Model Not Exist")),
        (400, error("m is not a valid model ID", code=400)),
        (400, error("Use 'max_completion_tokens' instead.", code="unsupported_parameter")),
        (400, error("Invalid value: 'hi'.", param="reasoning_effort")),
        (400, error("temperature: Extra inputs are not permitted")),
        (400, [error('Invalid JSON payload received. Unknown name "seed"')]),
        (400, error("This response_format type is unavailable now")),
        (400, error("max_tokens is too large: 99999. This model supports at most 16384")),
        (400, error("max_tokens: 99999 > 64000, the maximum allowed number of output tokens")),
        (400, error("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]")),
        (429, gemini_quota("GenerateRequestsPerDayPerProjectPerModel")),
    ],
    "throttled": [
        (429, error("Rate limit reached", code="rate_limit_exceeded")),
        (429, too_large(29000)),
        (429, error("See /error-code#token-limit", code="insufficient_quota")),
        (429, gemini_quota("GenerateRequestsPerMinutePerProjectPerModel")),
        (429, b"<html>Slow down</html>"),
        (402, error(metadata={"limit_source": "openrouter_in_flight_budget"})),
        (503, error(code="slow_down")),
    ],
    "rejected": [
        (429, too_large(31000)),
        (400, error("Something else")),
        (403, b""),
        (403, error("Forbidden")),
        (400, error("Bad JSON", failed_generation="That is not supported")),
        (400, error("Bad JSON: 'A is not supported'", code="json_validate_failed")),
        (400, error("No", metadata={"raw": '{"error":{"failed_generation":"content filter"}}'})),
        (422, {"detail": [{"msg": "Too long", "input": "An invalid model of smoking"}]}),
        (413, b""),
        (422, {"detail": [{"loc": ["body"], "msg": "field required"}]}),
    ],
    "retry": [
        *[(status, b"") for status in (204, 408, 409, 500, 502, 503, 504, 529)],
        (503, error("Loading model", type="unavailable_error", code=503)),
        (500, error("model not found in this replica")),
        (500, error("error parsing tool call: raw='the credit balance is too low'")),
    ],
}


@pytest.mark.parametrize(
    ("kind", "status", "body"), [(kind, *row) for kind, rows in ROWS.items() for row in rows]
)
def test_classification(kind, status, body):
    fault = judged(status, body)
    assert fault.kind == kind
    assert fault.maybe_billed == (status in (204, 504))
    if kind.startswith("stop"):
        assert any(verb in str(fault) for verb in ("Check", "Add", "Change", "correct", "raise"))


@pytest.mark.parametrize(
    ("status", "words", "about_tools"),
    [
        (400, "tools not supported", True),
        (400, "gemma:2b does not support tools", True),
        (400, "Unsupported parameter: 'tools'", True),
        (400, "Function calling is not supported by this model", True),
        (404, "No endpoints found that support tool use", True),
        (400, "temperature is not supported with tools", False),
    ],
)
def test_a_server_without_tools_is_not_blamed_on_a_setting(status, words, about_tools):
    fault = judged(status, error(words))
    assert fault.kind == "stop_model"
    assert ("a strategy that needs no tools" in str(fault)) == about_tools


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, error("The response was filtered", code="content_filter", type=None)),
        (400, error("Your prompt was flagged", code="invalid_prompt")),
        (400, error("Content Exists Risk")),
        (400, error("Invalid prompt: we've limited access to this.", code="invalid_prompt")),
        (403, {"error": "Content violates usage guidelines. API key ID: 1"}),
        (403, error("Moderation", code=403, metadata={"flagged_input": "..."})),
    ],
)
def test_a_content_filter_is_a_refusal(status, body):
    assert judged(status, body).is_provisional


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (400, error("Could not finish the message because max_tokens was reached.")),
        (400, error("Token limit reached")),
        (500, error("prediction aborted, token repeat limit reached")),
        (400, error(code="json_validate_failed", failed_generation=GROQS_CUT_OFF)),
    ],
)
def test_an_error_may_stand_for_a_cut_off(status, body):
    assert judged(status, body).finish == "truncated"


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (error(code=402), "stop_provider"),
        (error(code=429), "throttled"),
        (error(type="rate_limit_error"), "throttled"),
        (error(type="invalid_request_error", code="model_not_found"), "stop_model"),
        (error(type="invalid_request_error"), "rejected"),
        (error(type="overloaded_error"), "retry"),
        ({"error": "Something broke"}, "retry"),
    ],
)
def test_an_error_without_a_status_is_judged_by_what_it_says(body, kind):
    assert classify_embedded(body).kind == kind


def test_the_providers_advice_on_retrying_is_followed():
    assert judged(500, b"", {"X-Should-Retry": "false"}).kind == "rejected"
    assert judged(400, b"", {"x-should-retry": "true"}).kind == "retry"
    assert judged(401, b"", {"x-should-retry": "true"}).kind == "stop_provider"


def test_retry_after():
    def wait(headers, body=b""):
        return judged(429, body, headers).retry_after

    assert wait({"retry-after-ms": "250", "Retry-After": "1"}) == 0.25
    assert wait({"retry-after-ms": "soon", "Retry-After": "1.5"}) == 1.5
    assert 3000 < wait({"Retry-After": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert wait({}, gemini_quota("PerMinute")) == 36
    dates = ("Mon, 01 Jan 2001 00:00:00 GMT", "Mon, 01 Jan 99999 00:00:00 GMT")
    for nonsense in ("", "-1", "nan", "inf", "1e12", "later", *dates):
        assert wait({"Retry-After": nonsense}) is None


def test_messages_are_one_short_inert_line():
    page = b"<!DOCTYPE html><html><title>502 &amp;\nBad Gateway</title>" + b"<p>x</p>" * 10**5
    assert str(judged(502, page)) == "HTTP 502: an HTML page (502 & Bad Gateway)"
    assert str(judged(500, error("a\r\nb \x1b[2J"))) == "HTTP 500: a b \\x1b[2J"
    assert str(judged(500, b"x" * 10**6)) == "HTTP 500"
    upstream = error("Provider returned error", metadata={"raw": "GPU lost"})
    assert str(judged(502, upstream)) == "HTTP 502: Provider returned error GPU lost"


def test_an_echoed_key_is_whole_or_absent_so_that_it_can_be_redacted():
    key = "sk-" + "K" * 60
    for words in range(100, 160):
        message = str(judged(401, error("a " * words + key)))
        assert "sk-" not in message.replace(key, "")
        assert len(message) < 420
