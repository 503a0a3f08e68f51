from django.test import Client

from triga.webapp.accounts import services as accounts


def test_an_anonymous_caller_is_refused_or_sent_to_sign_in_except_by_the_health_check(client, admin):
    assert Client(enforce_csrf_checks=True).post("/api/v1/experiments").status_code == 401
    assert client.get("/runs/1/").url == "/sign-in/?next=/runs/1/"
    assert client.get("/healthz").json() == {"database": True, "redis": True}
    assert client.get(f"/welcome/{admin.pk}/").status_code == client.post(f"/welcome/{admin.pk}-a/").status_code == 410


def test_the_content_security_policy_allows_nothing_inline_or_foreign_even_on_an_error_page():
    client = Client(enforce_csrf_checks=True)
    for response, status in ((client.get("/nothing"), 404), (client.post("/sign-in/"), 403)):
        assert response.status_code == status
        assert "<style" not in response.text
        assert "· Triga" in response.text
        directives = {name: rest for name, *rest in map(str.split, response["Content-Security-Policy"].split(";"))}
        assert directives["script-src"] == directives["style-src"] == directives["connect-src"] == ["'self'"]
        assert directives["default-src"] == directives["base-uri"] == directives["frame-ancestors"] == ["'none'"]


def test_a_session_changes_nothing_without_its_csrf_token(admin, attempt):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin)
    for path in (f"/runs/{attempt.run_id}/stop/", f"/api/v1/runs/{attempt.run_id}/stop"):
        assert client.post(path).status_code == 403


def test_the_welcome_link_works_once_and_keeps_earlier_tokens(client, admin):
    token = accounts.create_token(admin)
    link = f"/welcome/{accounts.welcome_token()}/"
    weak = client.post(link, {"username": "ada", "password1": "password", "password2": "password"})
    assert "too common" in weak.text
    chosen = {"username": "ada", "password1": "a long phrase", "password2": "a long phrase"}
    assert client.post(link, chosen, follow=True).redirect_chain[-1] == ("/launch/", 302)
    assert Client().get(link).status_code == 410
    assert accounts.welcome_token() is None
    assert accounts.user_for_token(token).username == "ada"
