from tulse_jax.core.console import say, silenced


def test_quiet_calls_that_overlap_leave_the_console_as_it_was(capsys):
    first = silenced()
    second = silenced()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    say("hidden")
    second.__exit__(None, None, None)
    say("shown")
    assert capsys.readouterr().out == "shown\n"
