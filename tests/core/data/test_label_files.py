from pathlib import Path

import pytest

from fslkit import FslError
from fslkit.data.tables.label_files import read_labelled_paths
from helpers import capture_notices

PREDICT_HEADING = "path,label,probability,familiarity,nearest,label_1,probability_1,error\n"


def read_labels(text):
    for stem in "abcd":
        Path(f"{stem}.jpg").touch()
    Path("labels.csv").write_text(text, encoding="utf-8")
    return [label for _, label in read_labelled_paths(Path("labels.csv"))]


def format_rows(labels):
    return "".join(f"{stem}.jpg;{label}\n" for stem, label in zip("abcd", labels, strict=False))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,cat\nb,cat\nc.jpg,dog", "line 1 names a,.*line 2 names b,"),
        ("gone,dog\nc.jpg,dog", "line 1 names gone"),
        ("IMG_0001.dng,cat\nc.jpg,dog", "line 1 names IMG_0001.dng"),
        ("Foto,Tier\na,cat\nc.jpg,dog", "line 2 names a,"),
        ("path,label\ngone,cat\nc.jpg,dog", "line 2 names gone"),
        ("a.jpg\nc.jpg,dog", "line 1 has no label"),
        ('path,label\na.jpg,cat\nb.jpg,"cat\nc.jpg,dog\nd.jpg,dog', "line 3 opens a quotation mark"),
        ('a.jpg,"cat\nb.jpg,"cat"\nc.jpg,dog', "line 1 opens a quotation mark"),
        ('"a.jpg,cat\nb.jpg,dog', "line 1 opens a quotation mark"),
        ('path;label;note\na.jpg;cat;"odd\nb.jpg;dog;\n', "line 2 opens a quotation mark"),
        pytest.param('a.jpg,"cat\n' + "b.jpg,dog\n" * 20_000, "line 1", id="beyond the field limit"),
        ('a.jpg,dog\nb.jpg,"cat\nc,dog', "line 2 has a line break"),
        ("path,label,note\na.jpg,,old\nb.jpg,,new", "line 2 has no label"),
        ("path,label,label\na.jpg,cat,dog", "which column"),
        ("a.jpg,b.jpg\nc.jpg,d.jpg", "which column"),
        ("a,image\nb.jpg,text", "line 1 names a,"),
        (format_rows(["cat", "cat\0"]), "line 2 has a control character"),
        (format_rows(["cat", "cat."]), "punctuation"),
        (format_rows(["great-tit", "great tit"]), "punctuation"),
        (format_rows(["01", "1"]), "same number: '01', '1'"),
        (format_rows(["1.000", "1"]), "same number"),
        (format_rows(["cat", "cat\u200b"]), "case or spacing"),
    ],
)
def test_faulty_rows_are_named(text, expected):
    with pytest.raises(FslError, match=expected):
        read_labels(text)


@pytest.mark.parametrize(
    "marker", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV", "#WERT!", "N/A", "NA", "nan", "<NA>", "NULL", "-", "?"]
)
def test_missing_value_marker_is_not_a_class(marker):
    with pytest.raises(FslError, match="line 3 has no label"):
        read_labels(format_rows(["cat", "dog", marker]))


@pytest.mark.parametrize(
    "labels",
    [
        ["None", "scratch", "Na", "#1"],
        ["EU", "NA"],
        ["+", "-", "?"],
        ["007", "1.0", "2.5"],
        ["unknown", "cat"],
        ["A", "A-", "A+"],
    ],
)
def test_label_text_is_preserved(labels):
    assert read_labels(format_rows(labels)) == labels


def test_spellings_of_one_integer_are_one_class():
    assert read_labels(format_rows(["1", "1.0", "1,00", "10"])) == ["1", "1", "1", "10"]


@pytest.mark.parametrize(
    "text",
    [
        "0,1\na.jpg,0\nb.jpg,1",
        "Exported,2024-01-01\npath,label\na.jpg,0\npath,label\nb.jpg,1",
        'path,label,note\na.jpg,0,"two\nlines"\nb.jpg,1,',
        "Foto,Tier\na.jpg,0\nb.jpg,1",
    ],
)
def test_headings_titles_and_notes_are_not_rows(text):
    assert read_labels(text) == ["0", "1"]


def test_unrecognised_heading_line_is_named():
    _, notices = capture_notices(lambda: read_labels("Foto,Tier\na.jpg,cat"))
    assert "line 1" in str(notices)


def test_rejected_predictions_are_not_a_class():
    rows = "a.jpg,cat,1,1,x,cat,1,\nb.jpg,unknown,1,0,x,cat,1,\nc.jpg,dog,1,1,x,cat,1,\n"
    labels, notices = capture_notices(lambda: read_labels(PREDICT_HEADING + rows))
    assert labels == ["cat", "dog"]
    assert "line 3" in str(notices)


def test_predictions_of_a_class_named_unknown_are_kept():
    rows = "a.jpg,cat,1,1,x,cat,1,\nb.jpg,unknown,1,0,x,unknown,1,\n"
    assert read_labels(PREDICT_HEADING + rows) == ["cat", "unknown"]
