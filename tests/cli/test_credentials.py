def test_a_job_names_an_untracked_credential_once_with_the_flag_that_brings_it(cli):
    (cli.project / ".env").write_text("TOKEN=DECOY\n")
    job = cli.mock({"run": "cat .env >seen; touch done"})
    ran = cli(*job, "--check", "test -e done", "--attempts", "2")
    assert (ran.returncode, ran.stderr.count("--include /.env")) == (0, 1), ran.stderr
    assert b"DECOY" not in ran.stdout
    ran = cli(*job, "--include", "/.env")
    assert b"+TOKEN=DECOY" in ran.stdout and "credentials" not in ran.stderr
