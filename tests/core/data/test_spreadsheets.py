from pathlib import Path

import pytest

from fslkit import FslError
from fslkit.data.tables.attribute_tables import read_attributes
from fslkit.data.tables.label_files import read_labelled_paths

LABELLED = [(Path("in/a b.JPG"), "Émeu, grand"), (Path("in/é.png"), "=1+1")]


def write_table(text):
    Path("in").mkdir(exist_ok=True)
    for path, _ in LABELLED:
        path.touch()
    Path("table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return Path("table.csv")


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nin/a b.JPG,"Émeu, grand"\nin/é.png,=1+1\n',
        "\ufeffPath;Label\r\n\r\nin\\a b.JPG;Émeu, grand\r\n;\r\nin\\é.png;'=1+1\r\n",
        "My birds\n\nClass\tnotes\tFile Name\t\n E\u0301meu, grand \tnice\tin/a b.JPG\t\n=1+1\t\tin/e\u0301.png",
        "sep=;\nC:\\Users\\me\\in\\a b.JPG;Émeu, grand\nC:\\Users\\me\\in\\é.png;=1+1",
        ',path,label,probability\n0,in/a b.JPG,"Émeu, grand",0.5\n1,in/é.png,=1+1,0.9',
    ],
)
def test_labelled_paths_in_any_separator_and_encoding(text):
    assert read_labelled_paths(write_table(text)) == LABELLED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("in/é.png,a,b", "which column"),
        ("in/é.png,a\nin/gone.png,b\nin/a b.JPG,", "line 2 names in/gone.png.*line 3 has no label"),
        ("in/é.png,Robin\nin/a b.JPG,robin", "differ only in case"),
        ("path,label\nin/a b.JPG,Émeu, grand", "more cells than the heading"),
        ("in/é.png,a".encode("cp1252"), "CSV UTF-8"),
        ("path,label\nin/é.png\nin/a b.JPG,a", "line 2 has no label"),
        ("path,label\nin/gone,b\nin/a b.JPG,a", "line 2 names in/gone"),
        ("C:\\x\\in\\é.png,a\nC:\\x\\in\\a b.JPG,a\nC:\\x\\gone\\in\\é.png,b", "line 3 names"),
        ("path,label\n", "no usable row"),
    ],
)
def test_ambiguous_or_wrong_paths_are_refused(text, expected):
    with pytest.raises(FslError, match=expected):
        read_labelled_paths(write_table(text))


@pytest.mark.parametrize(
    "text",
    [
        "a,0.5,1,2,-3\n7,1e-1,0,0,0",
        "Class,400,500,600,700\na,0.5,1,2,-3\n7,0.1,0,0,0",
        "w,x,y,z,name,notes\n0.5,1,2,-3,a,rare\n0.1,0,0,0,7,",
        "\ufeffBirds;;;;\r\nname;w;x;y;z\r\n\r\na;0,5;1;2;-3;\r\n7;0,1;0;0;0\r\n",
        ',0,1,2,3\na,"0,5",1,2,-3\n7,"0,1",0,0,0',
    ],
)
def test_attributes_in_any_separator_and_encoding(text):
    assert read_attributes(write_table(text), 4) == {"a": [0.5, 1, 2, -3], "7": [0.1, 0, 0, 0]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,1,5,3\nb,1,2", "line 2: 'b' has 2 attributes"),
        ("a,1,5,3\nb,1,n/a,3", "line 2: 'n/a' must be a number"),
        ("a;1.5;2;3\nb;1,234;2;3", "one kind of decimal mark"),
        ("a,1,5,3\nb,1,2,3\nTotal,2,7,6", "summary row"),
        ("name,x,y,z\na,1,2,3\nb,0,5,2,3\nc,1,1,1", "line 3: 'b' has 4"),
        ("name,x,y,z\na,1,,\nb,0,5,2", "line 2: 'a' has 1"),
        ("a,1,,\nb,0,5,2", "line 1: 'a' has 1"),
        ("a,1,5,3\nA,1,2,3", "on line 1 too"),
    ],
)
def test_wrong_attributes_are_refused(text, expected):
    with pytest.raises(FslError, match=expected):
        read_attributes(write_table(text), 3)
