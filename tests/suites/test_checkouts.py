"""git gives the same answers in every kind of checkout, and no kind shows its token."""

import pytest

from harness import HOME, SECRET
from suites.sameness import printed, quietly

ORIGIN = """
    git config --global user.name Shop; git config --global user.email ci@shop.example
    git config --global protocol.file.allow always; git config --global init.defaultBranch main
    for name in origin lib; do
      git init -q ~/$name; cd ~/$name; mkdir app docs
      for n in 1 2; do echo $n | tee app/a >docs/b; git add .; git commit -qm "$name $n"; done
    done
    git -C ~/origin tag v1
    rm -rf "$GITHUB_WORKSPACE"
"""
# Each makes $W, and leaves the shell in the checkout under test.
KINDS = {
    "shallow": "git clone -q --depth 1 file://$HOME/origin $W; cd $W",
    "detached": "git clone -q ~/origin $W; cd $W; git checkout -q --detach HEAD~",
    "sparse": "git clone -q --sparse ~/origin $W; cd $W; git sparse-checkout set app",
    "worktree": "git -C ~/origin worktree add -q $W; cd $W",
    "separate git folder": "git clone -q --separate-git-dir ~/data.git ~/origin $W; cd $W",
    "alternates": "git clone -q --shared ~/origin $W; cd $W",
    "chained alternates": "git clone -q --shared ~/origin ~/mid; git clone -q --shared ~/mid $W; cd $W",
    "submodule": "git clone -q ~/origin $W; cd $W; git submodule -q add ~/lib vendor/lib; cd vendor/lib",
    "submodule of a worktree": "git -C ~/origin worktree add -q $W; cd $W; git submodule -q add ~/lib a/b; cd a/b",
    "nested path": "mkdir $W; git clone -q ~/lib $W/other; git clone -q ~/origin $W/repos/shop; cd $W/repos/shop",
}
CREDENTIALS = {
    "checkout v4": f"git config http.https://github.com/.extraheader 'AUTHORIZATION: basic {SECRET}'",
    "checkout v6": f"""
        file=$RUNNER_TEMP/git-credentials-2.config
        git config --file $file http.https://github.com/.extraheader 'AUTHORIZATION: basic {SECRET}'
        git config "includeIf.gitdir:$(git rev-parse --absolute-git-dir).path" $file""",
}
QUESTIONS = """
    git status --short --branch; git log --format='%h %s'; git describe --always --tags; git ls-files -t
    git fsck --no-progress --no-dangling; git rev-parse --show-toplevel --is-shallow-repository; git show HEAD:docs/b
"""


def shell(job, script):
    run = job.bare(["bash", "-ec", script], env={"W": job.workspace}, cwd=HOME)
    assert run.code == 0, run
    return run.stdout


@pytest.mark.parametrize("credentials", CREDENTIALS)
@pytest.mark.parametrize("kind", KINDS)
def test_git_works_and_shows_no_token(job, kind, credentials):
    folder = shell(job, f"{ORIGIN}\ncd\n{KINDS[kind]}\n{CREDENTIALS[credentials]}\npwd").strip()
    before = shell(job, f"cd {folder}; {QUESTIONS}")
    commit = "git commit -q --allow-empty -m more; git log -1 --format=by:%an"
    route = "--elevate=" + ("sudo" if credentials == "checkout v4" else "never")
    run = quietly(job.contain(["bash", "-ec", f"cd {folder}; {QUESTIONS}{commit}"], route))
    assert before + "by:Shop" in printed(run)
    assert shell(job, f"cd {folder}; {QUESTIONS}") == before

    search = job.probe(f"""
        files = [os.path.join(base, name) for base, _, names in os.walk("{HOME}") for name in names]
        answer([SECRET in os.popen("git -C {folder} config --list").read(), any(map(leaks, files))])""")
    assert job.bare(search).answer == [True, True]
    assert job.contain(search, route).answer == [False, False]


def test_half_made_submodules_and_other_worktrees_show_no_token(job):
    names = ["modules/lib/config", "modules/a/b/config", "modules/lib/modules/c/config", "worktrees/w/config.worktree"]
    paths = [str(job.write(f".git/{name}", f"[http]\n\textraheader = {SECRET}\n")) for name in names]
    probe = job.probe(f"answer(list(filter(leaks, {paths})))")
    assert job.bare(probe).answer == paths
    assert job.contain(probe).answer == []


def test_the_users_ignore_list_and_moved_settings_apply(job):
    job.env["XDG_CONFIG_HOME"] = HOME / "settings"
    job.write(HOME / "settings/git/ignore", "[Bb]uild\nsecret\n")
    job.write(HOME / "settings/git/config", "[user]\nname = Moved\n")
    run = quietly(job.contain(["sh", "-ec", "git check-ignore build secret; git config user.name"]))
    assert "build\nsecret\nMoved\n" in printed(run)
