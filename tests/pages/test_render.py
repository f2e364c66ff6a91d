"""Users' text stays text in a page and in its plots."""

from rankloom.evaluation.gains import Change
from rankloom.evaluation.report import Report
from rankloom.evaluation.report_page import report_page


def test_text_is_escaped_once_and_never_evaluated():
    text = "<b>{{ 7 * 7 }}&"
    report = Report(
        helped=[Change(text, 0, 1)],
        importances={text: 1, f"value:{text}": 1},
        facts={text: text},
        remarks=(text,),
    )
    page = report_page(report).decode()
    assert page.count("&lt;b&gt;{{ 7 * 7 }}&amp;") == 7
    assert "<b>" not in page and page.count("<svg") == 2
