from rankloom.server.options import Keys


def test_the_client_is_a_script_that_any_origin_may_load_without_a_key(serve, folder):
    client = serve(folder, keys=Keys("public-key-0123456789", "admin-key-0123456789"))
    answer = client.get("/instantsearch-client.js", headers={"Origin": "https://shop.example"})
    assert answer.status_code == 200 and "searchClient" in answer.text
    assert answer.headers["content-type"] == "text/javascript; charset=utf-8"
    assert answer.headers["access-control-allow-origin"] == "*"
