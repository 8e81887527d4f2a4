import asyncio
import base64
import gzip
import socket
import ssl
import time
from email.utils import formatdate

import pytest
import trustme

from effectgate_adapters import Filled, InvalidTarget, Outcome, Supplied
from effectgate_adapters.kinds.http import connections
from tests.integration.adapters.targets import (
    Web,
    answer,
    cut,
    endless,
    json_answer,
    server_tls,
    supplied,
)

pytestmark = pytest.mark.anyio

TRY_AGAIN = [421, 425, 429]
PNG = b"\x89PNG\r\n\x1a\n\0\0\xff"
JSON_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"


@pytest.fixture(autouse=True)
def _connections_are_reused_however_slow_the_machine(monkeypatch):
    monkeypatch.setattr(connections, "IDLE_S", 600)


@pytest.mark.parametrize("reused", [False, True])
@pytest.mark.parametrize("method", ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"])
async def test_a_dropped_reply_is_unknown_and_the_request_is_sent_once(target, web, method, reused):
    service = target("http", url=web.url)
    if reused:
        await service.send()
        web.seen.clear()
    web.reply = cut()
    reply = await service.send(method=method)

    assert reply.outcome is Outcome.UNKNOWN
    assert [seen.method for seen in web.seen] == [method]
    assert len(web.writers) == 1


async def test_a_connection_the_server_has_closed_is_not_used(target, web):
    service = target("http", url=web.url)
    await service.send()
    # The loop gets no turn between the goodbye and the next call, as when it is busy.
    web.writers[0].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
    reply = await service.send(method="POST")

    assert reply.outcome is Outcome.APPLIED
    assert [seen.method for seen in web.seen] == ["GET", "POST"]


@pytest.mark.parametrize(
    ("outcome", "statuses"),
    [
        (Outcome.APPLIED, [200, 201, 202, 204]),
        (Outcome.REJECTED, [400, 401, 402, 403, 404, 405, 410, 412, 413, 415, 422, 501]),
        (Outcome.REJECTED, TRY_AGAIN),
        (Outcome.UNKNOWN, [301, 303, 307, 308, 408, 409, 499, 500, 502, 503, 504]),
    ],
)
async def test_a_status_is_read_by_the_table_and_never_followed(target, web, outcome, statuses):
    service = target("http", url=web.url)
    for status in statuses:
        web.reply = answer(status, b"", "Location: /elsewhere")
        reply = await service.send(method="POST")
        assert (reply.outcome, reply.retryable) == (outcome, status in TRY_AGAIN)
        assert reply.response["status"] == status
        assert reply.is_error == (status == 409)
    assert len(web.seen) == len(statuses)


async def test_retry_after_is_seconds_or_a_date(target, web):
    service = target("http", url=web.url)

    async def wait_for(header):
        web.reply = answer(429, b"", f"Retry-After: {header}")
        return (await service.send()).retry_after_s

    assert await wait_for("7") == 7
    assert 3000 < await wait_for(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert await wait_for("Sun Nov  6 08:49:37 1994") == 0
    assert [await wait_for(header) for header in ("soon", "nan", "inf", "")] == [None] * 4


async def test_a_request_has_the_targets_prefix_query_and_headers(target, web):
    service = target("http", url=f"{web.url}/v1/?account=own", headers={"X-Key": "own\n"})
    await service.send(
        method="patch",
        path=Filled(("/items/", Supplied("a/b?x=1"), ":cancel")),
        query={"q": supplied("a&b=c"), "id": supplied([1, 2]), "account": supplied("other")},
        headers={"x-key": supplied("other"), "content-type": "application/merge-patch+json"},
        json={"n": supplied(1)},
    )
    [seen] = web.seen
    assert seen.method == "PATCH"
    assert seen.target == "/v1/items/a%2Fb%3Fx%3D1:cancel?account=own&q=a%26b%3Dc&id=1&id=2"
    assert seen.values("x-key") == ["own"]
    assert seen.values("content-type") == ["application/merge-patch+json"]
    assert seen.body == b'{"n":1}'


async def test_a_password_in_the_url_is_sent_as_basic_and_known_as_a_secret(target, web):
    service = target("http", url=f"http://me:p%40ss@127.0.0.1:{web.port}?api_key=k1&v=2")
    await service.send()
    assert web.seen[0].values("authorization") == ["Basic bWU6cEBzcw=="]
    assert service.adapter.secrets() == {"p@ss", "bWU6cEBzcw==", "k1"}


async def test_cookies_and_the_environments_proxy_are_ignored(target, web, bell, monkeypatch):
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{bell.port}")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    web.reply = answer(200, b"", "Set-Cookie: session=abc")
    service = target("http", url=f"http://localhost:{web.port}")
    first, _ = await service.send(), await service.send()

    assert [seen.values("cookie") for seen in web.seen] == [[], []]
    assert "abc" not in repr(first)
    assert not bell.rang.is_set()


async def test_waiting_requests_do_not_hold_up_another(target, web):
    all_here = asyncio.Barrier(130)

    async def together(seen, writer):
        await all_here.wait()
        writer.write(answer())

    web.reply = together
    service = target("http", url=web.url)
    replies = await asyncio.gather(*(service.send() for _ in range(all_here.parties)))
    assert {reply.outcome for reply in replies} == {Outcome.APPLIED}


async def test_a_response_has_lower_case_headers_and_a_short_record(target, web):
    body = ("x" + "é" * 3000).encode()
    web.reply = answer(200, body, "ETag: a", "X-Many: 1", "X-Many: 2", "X-Odd: \xff")
    reply = await target("http", url=web.url).send()

    assert reply.response["headers"] == {
        "content-length": "6001",
        "etag": "a",
        "x-many": "1, 2",
        "x-odd": "\ufffd",
    }
    assert reply.response["body"] == reply.response["text"] == body.decode()
    assert reply.record == {"status": 200, "text": "x" + "é" * 1023}


@pytest.mark.parametrize(
    ("raw", "body"),
    [
        (json_answer(b'\xef\xbb\xbf{"a": 1}'), {"a": 1}),
        (json_answer(b""), None),
        (json_answer(gzip.compress(b"[1]"), 200, "Content-Encoding: gzip"), [1]),
        (answer(200, b"[1]", "Content-Type: Application/Problem+JSON; charset=utf-8"), [1]),
        (json_answer([2**63 - 1, {"n": 2**63}]), [2**63 - 1, {"n": "9223372036854775808"}]),
        (json_answer([[]] * 500), [[]] * 500),
    ],
    ids=["BOM", "empty", "gzip", "+json", "large integers", "wide"],
)
async def test_json_is_parsed(target, web, raw, body):
    web.reply = raw
    reply = await target("http", url=web.url).send()
    assert (reply.outcome, reply.response["body"]) == (Outcome.APPLIED, body)


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        (rb'"ok \ud83c"', "ok \ufffd"),
        (rb'"\uDF89 \ud83c\ud83c\udf89"', "\ufffd \ufffd🎉"),
        (rb'"\\ud83c \\\ud83c"', "\\ud83c \\\ufffd"),
        (b'"ok \xf0\x9f"', "ok \ufffd"),
    ],
)
async def test_half_a_character_does_not_cost_the_result(target, web, raw, text):
    web.reply = json_answer(raw)
    reply = await target("http", url=web.url).send(method="POST")
    assert (reply.outcome, reply.response["body"]) == (Outcome.APPLIED, text)


@pytest.mark.parametrize(
    ("content_type", "raw", "body"),
    [
        ("text/plain; charset=ISO-8859-1", b"caf\xe9 \x80", "café €"),
        ('text/csv;Charset="Shift_JIS"', "日本①".encode("cp932"), "日本①"),
        ("text/plain; charset=utf-16", "é".encode("utf-16"), "é"),
        ("text/plain", "é".encode("utf-16"), "é"),
        ("application/xml", b"<?xml encoding='latin1'?>\xe9", "<?xml encoding='latin1'?>é"),
        ("application/json; charset=windows-1251", '"да"'.encode("cp1251"), "да"),
        ("application/json; charset=utf-16le", '"a"'.encode("utf-16le"), "a"),
        ("application/json; charset=ISO-8859-1", '"é"'.encode(), "é"),
        ("application/octet-stream", "é".encode(), "é"),
        ("image/svg+xml", b"<svg/>", "<svg/>"),
        *(
            (f"text/plain; charset={name}", "é\\ud800".encode(), "é\\ud800")
            for name in ("nonsense", "zlib", "unicode_escape", "us-ascii")
        ),
    ],
)
async def test_text_is_read_in_its_own_charset(target, web, content_type, raw, body):
    web.reply = answer(200, raw, f"Content-Type: {content_type}")
    reply = await target("http", url=web.url).send()
    assert reply.response["body"] == body
    assert body in reply.record["text"]


@pytest.mark.parametrize(
    ("header", "raw", "named"),
    [
        ("Content-Type: Image/PNG; charset=utf-8", PNG, "image/png"),
        ("Content-Type: application/pdf", b"%PDF-1.4", "application/pdf"),
        ("Content-Type: application/vnd.ms-excel", PNG, "application/vnd.ms-excel"),
        ("X-No-Type: 1", PNG, "application/octet-stream"),
    ],
)
async def test_binary_comes_whole_as_base64(target, web, header, raw, named):
    web.reply = answer(200, raw, header)
    reply = await target("http", url=web.url).send()
    whole = base64.b64encode(raw).decode()
    assert reply.response["body"] == {"content_type": named, "base64": whole}
    assert reply.record["text"] == f"({len(raw)} bytes of {named})"


async def test_base64_does_not_hide_a_credential_from_masking(target, web):
    web.reply = answer(200, PNG + b"a-long-token", "Content-Type: image/png")
    service = target("http", url=web.url, headers={"Authorization": "Bearer a-long-token"})
    assert (await service.send()).response["body"].endswith("a-long-token")


async def test_a_long_header_is_read(target, web):
    web.reply = answer(200, b"", f"Content-Security-Policy: {'x' * 60_000}")
    reply = await target("http", url=web.url).send(method="POST")
    assert len(reply.response["headers"]["content-security-policy"]) == 60_000


UNREADABLE = {
    "not JSON": json_answer(b"<html>"),
    "NaN": json_answer(b'{"a": NaN}'),
    "overflow": json_answer(b"1e999"),
    "endless digits": json_answer(b"9" * 100_000),
    "deep": json_answer(b"[" * 101 + b"]" * 101),
    "very deep": json_answer(b"[" * 100_000 + b"]" * 100_000),
    "very wide": json_answer(b"[" + b"[]," * 500_000 + b"0]"),
    "short of its length": cut(JSON_HEAD + b"Content-Length: 9\r\n\r\n12"),
    "last chunk missing": cut(JSON_HEAD + b"Transfer-Encoding: chunked\r\n\r\n2\r\n12\r\n"),
    "cut after the head": cut(JSON_HEAD + b"\r\n"),
    "endless": endless,
    "bomb": answer(200, gzip.compress(bytes(2**24), 1), "Content-Encoding: gzip"),
}


@pytest.mark.parametrize("raw", UNREADABLE.values(), ids=UNREADABLE)
async def test_an_unreadable_success_is_unknown(target, web, raw):
    web.reply = raw
    reply = await target("http", url=web.url, max_reply_bytes=2**21).send(method="POST")

    assert (reply.outcome, reply.response) == (Outcome.UNKNOWN, None)
    assert reply.record["status"] == 200
    assert "timed out" not in reply.detail


async def test_a_rejection_stands_even_if_its_json_does_not_parse(target, web):
    web.reply = json_answer(b"Bad key", 401)
    reply = await target("http", url=web.url).send()
    assert (reply.outcome, reply.response["body"]) == (Outcome.REJECTED, "Bad key")


async def test_an_answer_that_is_not_http_is_not_quoted(target, web):
    web.reply = b"key=hidden\r\n\r\n"
    reply = await target("http", url=f"{web.url}?key=hidden").send()
    assert (reply.outcome, reply.detail) == ("unknown", "no reply: the answer was not valid HTTP")


async def test_a_rotated_token_is_used_at_once(target, web, tmp_path):
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbffirst\r\n")
    service = target("http", url=web.url, token_file="token")
    await service.send()
    token.write_text("second")
    await service.send(headers={"Authorization": "mine"})
    token.unlink()

    assert (await service.send()).outcome is Outcome.NOT_SENT
    sent = [seen.values("authorization") for seen in web.seen]
    assert sent == [["Bearer first"], ["Bearer second"]]
    assert service.adapter.secrets() == {"first", "second"}


@pytest.mark.parametrize("key", ["token_file", "ca_file", "cert_file"])
async def test_a_missing_file_is_named_when_the_target_opens(target, web, key):
    with pytest.raises(InvalidTarget, match=f"{key} .*absent.pem"):
        target("http", url=f"https://127.0.0.1:{web.port}", **{key: "absent.pem"})


async def test_mutual_tls_under_another_name(target, authority, ca_file, tmp_path):
    context = server_tls(authority.issue_cert("service.test"))
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    client = authority.issue_cert("gateway.test")
    client.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    client.private_key_pem.write_to_path(tmp_path / "key.pem")
    keys = {"ca_file": ca_file, "cert_file": "cert.pem", "key_file": "key.pem"}
    async with Web(context) as server:
        service = target("http", url=server.url, server_name="service.test", **keys)
        assert [(await service.send()).outcome for _ in range(2)] == [Outcome.APPLIED] * 2
        assert len(server.writers) == 1
        await service.adapter.close()


async def test_a_failed_handshake_is_not_sent(target, ca_file):
    async with Web(server_tls(trustme.CA().issue_cert("127.0.0.1"))) as server:
        reply = await target("http", url=server.url, ca_file=ca_file).send(method="POST")
    assert (reply.outcome, server.seen) == (Outcome.NOT_SENT, [])
    assert "certificate not accepted" in reply.detail


async def test_a_timeout_while_connecting_is_not_sent(target, bell, ca_file):
    reply = await target("http", url=f"https://127.0.0.1:{bell.port}", ca_file=ca_file).send(0.1)
    assert (reply.outcome, reply.detail) == (Outcome.NOT_SENT, "no connection: timed out")
