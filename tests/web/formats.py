"""Gives schemathesis names that exist, so that its requests get past the first check."""

import schemathesis
from hypothesis.strategies import sampled_from

FORMATS = {
    "host-name": "h1 h2 h9",
    "service-name": "db shop/web new",
    "dependency": "db shop/web@h1",
    "span": "0s 1s 10m 999999d",
    "amount": "0 1 1GiB 8000PiB",
    "ip-with-prefix": "192.0.2.1/24",
    "config-reference": "a/b",
    "secret-reference": "a/b",
    "namespace": "shop a",
    "reservation-key": "a b",
}
KINDS = "config pool volume group hook member size resource secret"
for name, texts in (FORMATS | {f"{it}-name": "a server" for it in KINDS.split()}).items():
    schemathesis.openapi.format(name, sampled_from(texts.split()))


@schemathesis.hook
def before_call(_context, case, _keys):
    """Keeps the fuzzer from locking itself out, and from waiting in vain."""
    # It learns of its own token from the list.
    if case.path == "/v1/access/revoke" and "fuzz" in str(case.body):
        case.body = {"name": "other"}
    # A rotation restarts the daemon, which closes the loopback port that is being fuzzed.
    if case.path == "/v1/jobs" and isinstance(case.body, dict) and "'rotate':" in str(case.body):
        case.body["dry_run"] = True
    # Random histories run for as long as they are asked to, which the fuzzer would not wait for.
    if case.path == "/v1/prove" and isinstance(case.body, dict) and case.body.get("random"):
        case.body["random"] = "10ms"
