from support.projects import make_wheel
from support.stack import TOKEN


def test_the_form_queues_a_build_whose_page_shows_its_log_as_text(site):
    form = {"project": "demo", "ref": "<b>main", "python": "3.12"}
    assert site.anonymous.post("/builds", data=form).status_code == 401
    assert site.anonymous.post("/builds", data={**form, "token": TOKEN}).url.path == "/builds/1"
    site.say(site.claim(), "<script>alert(1)</script>")
    assert "&lt;script&gt;alert(1)" in site.anonymous.get("/builds/1").text
    assert "&lt;b&gt;main" in site.anonymous.get("/").text


def test_the_artifact_page_shows_the_wheel_and_its_command(site, tmp_path):
    [wheel] = site.publish(make_wheel(tmp_path, "demo", "1.0"))["wheels"]
    assert f"{wheel['url']}#sha256={wheel['sha256']}" in site.anonymous.get("/artifacts").text
