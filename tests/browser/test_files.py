"""The widget's files, as the server joins them."""

import gzip

from captcha_server.resources import STATIC


def test_all_that_a_visitor_loads_for_a_grid_is_under_16_kb_gzipped_in_any_language(host, page):
    def size(path):
        with host.app.test_client().get(path) as reply:
            assert reply.status_code == 200
            return len(gzip.compress(reply.data))

    loaded = set()
    page.context.on("request", lambda request: request.method == "GET" and loaded.add(request.url))
    host.open(query="")
    host.solve()
    paths = {url.removeprefix(host.server).partition("?")[0] for url in loaded if url.startswith(host.server)}
    assert {"/1/api.js", "/widget/work.js"} < paths
    paths = paths - {"/static/languages/en.js"} | {"/static/in_front.svg"}
    languages = [f"/static/languages/{file.name}" for file in (STATIC / "languages").iterdir()]
    total = sum(map(size, paths)) + max(map(size, languages))
    print(f"{total} bytes")
    assert total <= 16_000


def test_a_script_that_has_not_changed_is_not_sent_again(app):
    client = app.test_client()
    assert (
        client.get(
            "/1/api.js", headers={"If-None-Match": client.get("/1/api.js").headers["ETag"]}
        ).status_code
        == 304
    )
