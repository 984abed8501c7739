from pathlib import Path

import pytest

from fslkit import FslError
from fslkit.data.tables.attribute_tables import read_attributes

NAMES = ("wing::long", "tail", "Beak size")
EXPECTED = {"a": [1, 0, 0.1], "b": [0, 1, 0.5]}


def read_text(text, count=3, names=()):
    Path("table.csv").write_text(text, encoding="utf-8")
    return read_attributes(Path("table.csv"), count, names)


@pytest.mark.parametrize(
    "text",
    [
        "a,yes,no,10%\nb,No,Yes,50 %",
        "bird;x;y;z\na;TRUE;FALSE;0,1\nb;FALSE;TRUE;0,5",
        ",bird,x,y,z\n0,a,1,0,0.1\n1,b,0,1,0.5",
        "Unnamed: 0,name,x,y,z\n7,a,1,0,0.1\n3,b,0,1,0.5",
        "0,a,1,0,0.1\n1,b,0,1,0.5",
        "bird,id,x,y,z\na,17,1,0,0.1\nb,4,0,1,0.5",
        "x,y,z\na,1,0,0.1\nb,0,1,0.5",
        "400,450,500\na,1,0,0.1\nb,0,1,0.5",
        "species,400,450,500\na,1,0,0.1\nb,0,1,0.5",
        "Birds of 2024\n\nbird,x,y,z,note\na,1,0,0.1,rare\nb,0,1,0.5,",
    ],
)
def test_table_is_read_by_position(text):
    assert read_text(text) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "bird,Beak size,wing::long,tail\na,0.1,1,0\nb,0.5,0,1",
        ",TAIL,weight,beak_size,wing..long,bird\n0,0,12,0.1,1,a\n1,1,30,0.5,0,b",
        "tail,Beak size,wing::long\na,0,0.1,1\nb,1,0.5,0",
        "a,1,0,0.1\nb,0,1,0.5",
        ",0,1,2\na,1,0,0.1\nb,0,1,0.5",
    ],
)
def test_columns_are_matched_by_name(text):
    assert read_text(text, names=NAMES) == EXPECTED


def test_numeric_attribute_names_are_matched():
    assert read_text("bird,500,400.0,450\na,0.1,1,0\nb,0.5,0,1", names=["400", "450", "500"]) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bird,Beak size,wing::long,tale\na,0.1,1,0", "no column headed 'tail'.*'tale'"),
        ("Beak size,wing::long,tail\n0.1,1,0", "no class names"),
        ("bird,x,y,z\na,0.1,1,0", "no column headed 'wing::long'"),
        ("bird,tail,tail,Beak size,wing::long\na,0,1,1,0", "2 columns for the attribute 'tail'"),
    ],
)
def test_unmatched_heading_is_refused(text, expected):
    with pytest.raises(FslError, match=expected):
        read_text(text, names=NAMES)


@pytest.mark.parametrize(
    ("text", "count", "expected"),
    [
        ('a,3,"11,500",7\nb,2,900,4', 3, "line 1: '11,500' may have a decimal mark or a thousands separator"),
        ("a;3;11.500;7\nb;2;900;4", 3, "line 1: '11.500' may have"),
        ("a,3,10%,7\nb,2,20,4", 3, "line 2: '20' has no % sign"),
        ("a,3,1e300,7\nb,2,20,4", 3, "line 1: '1e300' must be a number"),
        ("a,1,2,3,4,5\nb,5,1,4,2,2", 5, "line 1: 'a' may be a class, or a heading"),
        ("1,2,3,4,5\n2,1,4,2,2", 4, "line 1: '1' may be a class, or a heading"),
        ("nm,400,450,500\na,700,300,800\nb,200,900,100", 3, "line 1: 'nm' may be"),
        ("nm,412,443,555\na,1,0,0.1\nb,0,1,0.5", 3, "line 1: 'nm' may be"),
        ("a,n/a,n/a,n/a\nb,0,1,0.5", 3, "line 1: 'n/a'"),
        ("a,1,0,1\nb,0,1,0\nMean,0.5,0.5,0.5\nSD,0.7,0.7,0.7", 3, "line 3 .'Mean'., line 4 .'SD'."),
        ("a,1,0,1\nb,0,1,0\nStd. Dev.,0.7,0.7,0.7", 3, "line 3"),
        ("name,x,y,z\nMean (all),0.5,0.5,0.5\na,1,0,1\nb,0,1,0", 3, "line 2"),
        ("a,1,0,1\nb,0,1,0\n,1,1,1", 3, "line 3: '' is not a class name"),
        ("a,1,0,1\nb,0,1,0\nc,1.0,0,yes", 3, "'a' .line 1. and 'c' .line 3. have the same attributes"),
        (",name,x,y\n0,a,1,0\n1,b,0,1", 3, "'a' has 2 attributes"),
        ("name,a2,a1,a3\na,1,0,1\nb,0,1,0", 3, "out of order"),
        (",2,0,1\na,1,0,1\nb,0,1,0", 3, "out of order"),
        ("name,x,y,z,note\na,1,0,1,\nb,0,5,1,0\nc,1,1,1,rare", 3, "line 3: 'b' has 4"),
        ('a,1,0,1\n"b,0,1,0\nc,1,1,1', 3, "line 2 opens a quotation mark"),
    ],
)
def test_ambiguous_or_faulty_lines_are_named(text, count, expected):
    with pytest.raises(FslError, match=expected):
        read_text(text, count)


@pytest.mark.parametrize(
    ("text", "count", "expected"),
    [
        ("name,v,w,x,y,z\na,1,2,3,4,5\nb,5,1,4,2,2", 5, {"a": [1, 2, 3, 4, 5], "b": [5, 1, 4, 2, 2]}),
        ("a,1,2,3\nb,4,1,6", 3, {"a": [1, 2, 3], "b": [4, 1, 6]}),
        ("a;11,500;0,5\nb;1;2", 2, {"a": [11.5, 0.5], "b": [1, 2]}),
        ("a,1.125,3\nb,1,2", 2, {"a": [1.125, 3], "b": [1, 2]}),
        ("Max,3,1\nBella,1,2\nRex,0,7", 2, {"Max": [3, 1], "Bella": [1, 2], "Rex": [0, 7]}),
        (",x,y\n0,3,1\n1,1,2", 2, {"0": [3, 1], "1": [1, 2]}),
        ("id,x,y\n5,3,1\n9,1,2", 2, {"5": [3, 1], "9": [1, 2]}),
        (",class,x,y\n0,5,3,1\n1,9,1,2", 2, {"5": [3, 1], "9": [1, 2]}),
        ("yes,3,1\nno,1,2", 2, {"yes": [3, 1], "no": [1, 2]}),
        ("a,3\nb,1", 1, {"a": [3], "b": [1]}),
    ],
)
def test_unusual_classes_and_values_are_read(text, count, expected):
    assert read_text(text, count) == expected


@pytest.mark.parametrize("heading", ["", "bird,length,red,spots\n"])
def test_permuted_columns_are_refused_if_the_ranges_show_it(heading):
    ranges = [(0, 1), (4, 9), (0, 0.5)]
    (path := Path("table.csv")).write_text(f"{heading}a,7.2,1,0.1\nb,4.8,0,0.4", encoding="utf-8")
    with pytest.raises(FslError, match="fits the ranges is: (red, length, spots|column 3, column 2, column 4)"):
        read_attributes(path, 3, ranges=ranges)
    path.write_text("a,1,7.2,0.1\nb,0,80,0.4", encoding="utf-8")  # no permutation explains an outlying class
    assert read_attributes(path, 3, ranges=ranges) == {"a": [1, 7.2, 0.1], "b": [0, 80, 0.4]}
