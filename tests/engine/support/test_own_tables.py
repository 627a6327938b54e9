"""Our own TOML files read the same, whatever state their cache is in."""

import tomllib

import pytest

from tensorloupe import resources
from tensorloupe.engine.support import own_tables, user_folders

read = own_tables.read.__wrapped__
NAMES = sorted(path.relative_to(resources.FOLDER).as_posix() for path in resources.FOLDER.rglob("*.toml"))


def parsed(name):
    return tomllib.loads((resources.FOLDER / name).read_text("utf-8"))


def test_a_kept_table_equals_its_file():
    for name in NAMES:
        assert repr(read(name)) == repr(read(name)) == repr(parsed(name))


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:40] + data[41:]])
def test_a_damaged_copy_is_replaced(damage):
    read("card.toml")
    (kept,) = user_folders.cache_folder().glob("tables/*")
    sound = kept.read_bytes()
    kept.write_bytes(damage(sound))
    assert read("card.toml") == parsed("card.toml")
    assert kept.read_bytes() == sound


def test_the_cache_need_not_be_writable():
    user_folders.cache_folder().parent.mkdir(parents=True, exist_ok=True)
    user_folders.cache_folder().touch()
    assert read("card.toml") == parsed("card.toml")


def test_an_edit_is_noticed(monkeypatch, tmp_path):
    monkeypatch.setattr(resources, "FOLDER", tmp_path)
    for number in (1, 2):
        (tmp_path / "a.toml").write_text(f"number = {number}")
        assert read("a.toml") == {"number": number}
