"""A fixture for files of tests that run many studies and read few of their reports."""

import pytest


@pytest.fixture(autouse=True)
def unread_reports(request, monkeypatch):
    """A report's files and cautions cost more than a tiny study. Only a test with `no_plots` gets them."""
    if "no_plots" not in request.fixturenames:
        skip_reports(monkeypatch)


def skip_reports(patch):
    patch.setattr("analysis.write_report", lambda *arguments: None)
    patch.setattr("analysis.cautions", lambda findings: [])
