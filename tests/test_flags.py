"""A flag either takes effect or is refused."""

import pytest

from recbole_mm import Entry, InputError
from recbole_mm.cli import build_parser, main

TABLE = "convert table --interactions a.csv --out d"
AMAZON = "convert amazon --out d --reviews r --meta m"


def parse(words):
    return build_parser().parse_args(words.split())


@pytest.mark.parametrize(
    ("words", "name"),
    [
        (f"{TABLE} --interactions b.csv", "--interactions"),
        (f"{TABLE} --k-core 0 --k_core=5", "--k-core"),
        (f"{TABLE} --items i --text a --text b", "--text"),
        (f"{TABLE} --feature a=x b=y a=z", "'a'"),
        ("convert movielens s --out d --posters a --images b", "--posters or --images"),
        ("train -m BPR --model=UGT", "--model"),
        ("train --config_files a --config-files b", "--config_files"),
        ("train --learning_rate=1 --learning-rate 2", "--learning_rate"),
        ("tune --output_dir d --epochs=1 --epochs=2", "--epochs"),
        ("compare --output_dir d --seeds 2 --seeds 3", "--seeds"),
        ("recommend run --history a --history b", "--history"),
        ("export run --out d --new-items n --feature a=x --feature a=y", "'a'"),
    ],
)
def test_a_flag_given_twice_is_refused(words, name):
    with pytest.raises(InputError, match=f"{name}.* twice"):
        parse(words)


def test_compare_refuses_its_datasets_under_both_names(capsys):
    assert main(["compare", "--models=Pop", "--dataset=a", "--datasets=b", "--output_dir=d"]) == 2
    assert "given twice" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["epochs", "label"])
def test_an_entry_that_gives_a_name_twice_is_refused(name):
    with pytest.raises(InputError, match=f"gives {name} twice"):
        Entry.parse(f"BPR seed=1 {name}=1 {name}=2")


def test_flags_that_collect_their_values_may_be_repeated():
    assert parse("recommend run --user a --users b").user == ["a", "b"]
    assert parse("compare --output_dir d --models A,B --models C").models == ["A", "B", "C"]
    assert parse(f"{TABLE} --feature a=x --feature b=y").feature == [("a", "x"), ("b", "y")]


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        ("recommend run --all", "--images=d"),
        ("recommend run --all", "--feature=a=x"),
        ("recommend run --history a", "--as-tested"),
        ("recommend run --similar a", "--as-tested"),
        ("export run --out d", "--videos=d"),
        ("export run --out d", "--audio=d"),
        ("export run --out d", "--allow_private_addresses"),
        ("export run --out d --new-items n --download_photos=false", "--cache_dir=c"),
        (f"{TABLE} --items i", "--base_url=u"),
        (f"{TABLE} --items i --download_photos=false", "--allow_private_addresses"),
        (f"{TABLE} --split time", "--split-column=c"),
        (TABLE, "--items-id-column=c"),
        (TABLE, "--lists=c"),
        (f"{TABLE} --holdout 7d", "--split-column=c"),
        (AMAZON, "--base_url=u"),
        (f"{AMAZON} --cnn-features", "--photo_base_url=u"),
        (f"{AMAZON} --cnn-features f", "--cache_dir=c"),
        ("convert movielens ml-1m --out d", "--download_photos"),
        ("convert movielens ml.zip --out d", "--base_url=u"),
        ("convert microlens --out d", "--allow_private_addresses"),
        ("convert microlens s --out d", "--cache_dir=c"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(words, flag):
    parse(words)
    name = flag.partition("=")[0]
    with pytest.raises(InputError, match=f"{name} has no effect|no option '{name}'"):
        parse(f"{words} {flag}")


@pytest.mark.parametrize(
    "words",
    [
        "recommend run --user a --as-tested --new-items n --images d --cache_dir c",
        f"{TABLE} --images d --users u --lists c --split-column s",
        f"{TABLE} --items i --image-column c --photo_base_url u --allow_private_addresses --cache_dir c",
        f"{AMAZON} --cache_dir c",
        f"{AMAZON} --cnn-features --base_url u --cache_dir c",
        "convert movielens ml-1m --out d --base_url u --cache_dir c",
        "convert microlens --out d --download_photos=false --cache_dir c",
    ],
)
def test_a_flag_is_accepted_where_it_has_an_effect(words):
    assert parse(words).run
