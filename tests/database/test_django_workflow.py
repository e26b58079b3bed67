"""workflows/django.yml under act. The lab's PostgreSQL stands for the service container."""

from app.published import run_workflow
from github.conftest import api  # noqa: F401

FILES = {
    "manage.py": """
        import os, sys
        from django.core.management import execute_from_command_line
        os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
        execute_from_command_line(sys.argv)""",
    "settings.py": """
        import os, urllib.parse
        url = urllib.parse.urlsplit(os.environ["DATABASE_URL"])
        login = {"USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
        DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], **login}}
        SECRET_KEY, ROOT_URLCONF, ALLOWED_HOSTS = os.environ["DJANGO_SECRET_KEY"], "urls", ["localhost"]
        INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]""",
    "urls.py": """
        from django.contrib.auth.models import User
        from django.db import connection
        from django.http import HttpResponse
        from django.urls import path

        def purge(request):
            connection.cursor().execute("DELETE FROM users")
            return HttpResponse(User.objects.create(username="ann").username)

        urlpatterns = [path("health", lambda request: HttpResponse()), path("purge", purge)]""",
    "generated-tests/test_shop.py": """
        import os, psycopg2, requests

        def test_the_app_and_the_tests_share_the_copy():
            assert requests.post("http://localhost:8080/purge").text == "ann"
            cursor = psycopg2.connect(os.environ["DATABASE_URL"]).cursor()
            cursor.execute("SELECT username, (SELECT count(*) FROM users) FROM auth_user")
            assert cursor.fetchall() == [("ann", 0)]""",
}


def test_the_app_migrates_and_changes_only_the_copy(job, api, postgres):  # noqa: F811
    job.commit(*(job.write(name, text) for name, text in FILES.items()))
    run = run_workflow(job, api, "django.yml", env={"DATABASE_URL": postgres.url()})
    assert (run.report["tests"], run.report["findings"]) == ({"passed": 1, "failed": 0, "skipped": 0}, []), run
    assert [check["conclusion"] for check in api.checks] == ["success"]
    assert "Applying auth.0001_initial" in run.stored("app.log") and "POST /purge" in run.stored("app.log")
    assert postgres.sql("SELECT count(*), to_regclass('auth_user') FROM users") == [(3, None)]
    assert postgres.names() == [("database", "shared")]
