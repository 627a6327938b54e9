import pytest

from tensorloupe.engine.support.shell import quote_command


@pytest.mark.parametrize(
    ("word", "line"),
    [
        (r"C:\models\a.pt", r"run C:\models\a.pt"),
        (r"^(a\.b|c)$", r'run "^(a\.b|c)$"'),
        ("a&calc", 'run "a&calc"'),
        ("my models\\", 'run "my models\\\\"'),
        ("", 'run ""'),
        ("$(calc)", "& 'run' '$(calc)'"),
        ("it's %PATH%", "& 'run' 'it''s %PATH%'"),
        ('a"&calc', "& 'run' 'a\"&calc'"),
    ],
)
def test_no_windows_shell_takes_a_word_for_a_command(word, line):
    assert quote_command(["run", word], windows=True) == line
