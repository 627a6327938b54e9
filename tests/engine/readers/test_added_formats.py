from helpers import assert_same, convert, read, verdict, weights

from tensorloupe.engine.cli import run


def test_another_packages_format_lists_scans_as_unverified_and_exports(toy_model, capsys):
    assert_same(read(toy_model), weights())
    assert (verdict(".").format, verdict(".").verdict) == ("toy", "unverified")
    assert_same(convert(toy_model), weights())
    assert run(["info", toy_model]) == 0 and "Toy Works" in capsys.readouterr().out
